"""Patterns, and laying one over a graph."""
