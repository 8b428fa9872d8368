"""Whether a bot or a workflow really moves a pin."""
