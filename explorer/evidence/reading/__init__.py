"""Reading two models for what they do with their inputs, and for what has changed."""
