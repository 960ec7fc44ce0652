"""Laying a pattern over a graph, exactly or with a few faults."""
