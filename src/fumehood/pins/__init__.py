"""Finds the engine versions that a repository pins, dates them, and says what moves them."""
