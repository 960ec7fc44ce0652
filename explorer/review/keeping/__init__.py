"""Keeping a review's work, as a model, a recipe or an autosave, and taking it up again."""
