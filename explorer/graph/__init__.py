"""A model as an index of nodes and values, with its constants, twins, regions and borrowed functions."""
