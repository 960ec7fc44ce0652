"""What a rule is, where rules come from, and judging a site by conditions, guards and the target."""
