"""The sandbox's job: running the trials, deciding what a difference means, and making it small."""
