"""Running the trials, and deciding what a difference means."""
