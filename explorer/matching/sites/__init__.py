"""A place where a pattern fits: its bindings, and the answers and doubts that a rule's questions get there."""
