"""The pattern language, as the author of a rule writes it."""
