"""The WebAssembly tier."""
