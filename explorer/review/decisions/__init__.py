"""A model as the original plus decisions: making them, undoing them and making them again."""
