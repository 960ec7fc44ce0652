"""Comparing two models or two sides of a site: handing them over, the tolerance, the times and the result."""
