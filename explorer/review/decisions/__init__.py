"""Decisions and their basis: making, undoing and replaying them, and which matches and upgrades go first."""
