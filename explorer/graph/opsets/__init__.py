"""Taking a model from one opset to another."""
