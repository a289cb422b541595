"""Recording every layer's tops, and checking a net against them. docs/regression.md describes the format."""
