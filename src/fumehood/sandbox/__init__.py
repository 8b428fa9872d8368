"""Runs untrusted code. Knows nothing of the harness."""
