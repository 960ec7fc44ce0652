"""Writing the source of a new rule from sites of a model."""
