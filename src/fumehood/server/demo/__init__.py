"""The live demo: probes to pick from, the canaries that they go for, and what stopped them."""
