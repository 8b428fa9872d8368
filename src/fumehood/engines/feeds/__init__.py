"""The upstream services that `fumehood refresh` reads."""
