"""Measures what a code sandbox really contains, and is a sandbox that passes."""

__version__ = "0.1.0"
