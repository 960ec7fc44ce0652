"""A place where a pattern fits, and what a rule can learn there."""
