"""Where a model is meant to run: the kinds of target, and what each cannot run."""
