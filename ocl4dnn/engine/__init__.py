"""Turns ops into something runnable: allocates, binds and launches."""
