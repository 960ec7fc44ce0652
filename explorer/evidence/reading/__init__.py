"""What the graphs say before a run: where values flow, what each input is for, and what to aim at."""
