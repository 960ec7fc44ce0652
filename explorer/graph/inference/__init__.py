"""The input shapes that a user gives, and running onnx's inference beside the model's own declarations."""
