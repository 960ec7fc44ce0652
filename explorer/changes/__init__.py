"""A second model, the *proposal*, cut into changes that can each be reviewed like a match."""
