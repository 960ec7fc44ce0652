"""Following the error between two models from value to value, and naming what differs where it first jumps."""
