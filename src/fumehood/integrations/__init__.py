"""fumehood in agent frameworks. One module a framework, each behind the extra of its name."""
