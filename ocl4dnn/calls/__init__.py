"""A single layer runs on the arrays of its caller."""
