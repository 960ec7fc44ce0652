"""Altered copies of a model, which show what a plain run would hide."""
