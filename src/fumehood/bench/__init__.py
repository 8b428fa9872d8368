"""The probes, their judges and the runner."""
