"""Running two models, or the two sides of a site, on the same inputs, and what comes of it."""
