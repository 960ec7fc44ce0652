"""Deriving each value's sizes from the model's inputs, as symbols with a footing. No rule is involved."""
