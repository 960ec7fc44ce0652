"""What changes do to a model's output: running any choice of them, and choosing the most within a budget."""
