"""A formula as plain data, and what a piece can meet: constants, arguments, and copies to see through."""
