"""The one evaluator: what an operator gives for inputs that are known, as numbers or as symbols."""
