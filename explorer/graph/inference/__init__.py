"""What onnx's inference and the model's own declarations say of types and shapes."""
