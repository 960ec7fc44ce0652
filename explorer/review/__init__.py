"""One review as a whole: its proposal, verdicts, profile, budgets, obstacles and why-not, and changing its basis."""
