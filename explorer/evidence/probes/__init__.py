"""Getting at the values inside a model while it runs."""
