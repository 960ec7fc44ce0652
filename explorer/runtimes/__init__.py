"""What runs a model, which kernels it has, and the sandbox process in which it does so."""
