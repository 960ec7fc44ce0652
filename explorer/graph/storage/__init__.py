"""Where a model's bytes are: opening its file, and the data of its weights and constants."""
