"""One file for each tab in the header, and their base class. Nothing else."""
