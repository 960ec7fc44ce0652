"""The tabs in the header, their sub-views and their base class. Nothing else."""
