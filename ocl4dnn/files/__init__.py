"""Files of ours are written whole or not at all, and arrays are read from archives."""
