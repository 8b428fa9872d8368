"""The event log: JSON Lines, each line chained to the one before by its hash."""
