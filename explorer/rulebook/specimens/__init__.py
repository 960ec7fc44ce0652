"""Making small models that hold a pattern, from the pattern alone."""
