"""Small helpers for every layer. Standard library only, and cheap to import."""
