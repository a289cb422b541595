"""The candidates of an op are checked and timed, and the fastest is stored."""
