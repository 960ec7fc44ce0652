"""A formula as plain data, and what each of its pieces can meet in a model."""
