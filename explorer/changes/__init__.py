"""A second model, the *proposal*: making it, pairing it and its interface with the original, and its changes."""
