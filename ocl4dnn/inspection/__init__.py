"""A net is surveyed, seeded and profiled here, for the commands and the benchmarks."""
