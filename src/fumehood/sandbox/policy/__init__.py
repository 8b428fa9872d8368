"""What a guest may do: one model for the Python API, the flags and the TOML file."""
