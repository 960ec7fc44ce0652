"""The pattern language as a rule's author writes it: holes, operators, formulas and computed weights."""
