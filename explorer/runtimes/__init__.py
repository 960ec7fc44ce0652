"""What runs a model, and the process in which it does."""
