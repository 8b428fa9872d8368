"""Times fumehood beside its peers. `make speed` sets them up and runs this."""
