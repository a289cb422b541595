"""The few operations that layers lower to, each with the kernel candidates that compute it."""
