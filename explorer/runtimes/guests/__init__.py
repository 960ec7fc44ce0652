"""Running a target's runtime in a process of its own, the *guest*, whose interpreter may be another environment's."""
