"""This folder is put on the PYTHONPATH of child processes, so it holds only what they need as they start."""
