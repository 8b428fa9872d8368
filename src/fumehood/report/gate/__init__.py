"""Holds results to a file of requirements. What cannot be shown to hold never passes."""
