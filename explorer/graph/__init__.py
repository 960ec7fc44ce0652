"""ONNX knowledge: reading, indexing, inferring, editing and writing. Knows nothing of rules."""
