"""Each value's sizes and small constants before the model runs, and what they rest on."""
