"""The trials of a comparison: reading the user's arrays, drawing sizes and values, and their order."""
