"""One review as a whole: its proposal, its kept verdicts, why-not, finding nodes, and changing its basis."""
