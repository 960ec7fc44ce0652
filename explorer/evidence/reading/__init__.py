"""What two graphs say before a run: their contrast, where values flow, each input's role, what to aim at."""
