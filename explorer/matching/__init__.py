"""The pattern language, the matcher, and building the nodes of a replacement."""
