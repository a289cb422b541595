"""Devices, buffers and programs. Knows nothing of neural networks."""
