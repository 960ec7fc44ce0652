"""Proposals in 16-bit floats: making one, telling what its values stand for, and giving its changes borders."""
