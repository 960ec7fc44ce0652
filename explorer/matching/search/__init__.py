"""Searching a graph for one pattern: where to look, laying it over the nodes, and its near misses."""
