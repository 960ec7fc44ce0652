"""Searching for a site at which a rule is wrong."""
