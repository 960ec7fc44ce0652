"""The explorer in a notebook: its state, its actions and its link to the browser."""
