"""The trials of a comparison: reading the user's inputs, drawing sizes and values, and their order."""
