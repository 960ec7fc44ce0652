"""A model as an index of nodes and values, with its constants and regions. It knows nothing of rules."""
