"""Fuzzing of every parser that we wrote. `targets.py` lists them."""
