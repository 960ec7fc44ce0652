"""What can be worked out before the model runs: each value's sizes and small constants, and what they rest on."""
