"""One review: its rules, its evidence, why-not, and changes to its basis. No widgets, no printing."""
