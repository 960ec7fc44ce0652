"""The one evaluator: each operator's result and its shape, from numbers or symbols, and their arithmetic."""
