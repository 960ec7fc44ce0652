"""The state of one review. No widgets, no printing."""
