"""The inputs of a comparison themselves: reading the user's, drawing sizes and values, and their order."""
