"""What a person looks at in a notebook or a report: HTML, labels, and reading what they type."""
