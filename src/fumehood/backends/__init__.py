"""One interface to every sandbox product, and one adapter for each."""
