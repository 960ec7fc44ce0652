"""Changing a graph reversibly, and writing the result."""
