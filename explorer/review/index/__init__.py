"""The present matches, kept up to date as the graph is edited."""
