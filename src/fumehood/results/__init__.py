"""The saved documents: what every one holds, each kind, and reading and writing them."""
