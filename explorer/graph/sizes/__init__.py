"""The sizes and small constants that are certain before the model runs."""
