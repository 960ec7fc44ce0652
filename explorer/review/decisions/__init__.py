"""Decisions and their basis: making, undoing and replaying them, their order, and vetting them in a runtime."""
