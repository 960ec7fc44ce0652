"""Converting a model's nodes to a given opset."""
