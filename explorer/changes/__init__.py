"""All about a second model, the *proposal*: making it, pairing it with the original, cutting it into changes."""
