"""Choosing the inputs that two models are tried on."""
