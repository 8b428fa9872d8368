"""The runtime inside the Python guest. It is a convenience, and enforces nothing."""
