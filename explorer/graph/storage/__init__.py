"""Where a model's bytes are: reading its file, and holding its weights apart from its nodes."""
