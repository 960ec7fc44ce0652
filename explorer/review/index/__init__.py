"""What a match is, and the present matches, sorted and kept up to date as the graph is edited."""
