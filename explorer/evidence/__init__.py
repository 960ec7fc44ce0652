"""Comparing two models or sites: cutting them out with their surroundings, a runner, tolerance and result."""
