"""A place where a pattern fits: its bindings, and the shapes, measures and doubts that a rule gets there."""
