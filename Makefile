# Each target sets up .venv first, if need be.
PYTHON ?= python3
# `dev` adds every optional dependency, so that no test skips for want of one.
EXTRAS ?= test
# A command to run the offline tests and the speed benchmark inside, such as .ci/isolated.
WITHIN ?=

export PATH := $(CURDIR)/.venv/bin:$(PATH)
GUEST_SOURCES := $(shell find guests -type f -not -path '*/__pycache__/*' -not -path '*/node_modules/*')
BUILD_INPUTS := pyproject.toml $(GUEST_SOURCES) $(addprefix src/fumehood/sandbox/, \
	walls/seccomp_rules.py wasm/binding.py)

.PHONY: bench test lint speed

bench: .venv/installed
	.venv/bin/fumehood bench

test: .venv/installed-$(EXTRAS)
	$(WITHIN) .venv/bin/pytest -m "not registry" $(PYTEST_FLAGS)
	.venv/bin/pytest -m registry $(PYTEST_FLAGS)

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

# In an environment of its own, from a wheel. pyeryx needs PYTHON to be 3.12 or later.
speed:
	rm -rf build/speed && $(PYTHON) -m venv build/speed
	build/speed/bin/pip install --quiet 'pip>=25.2'
	build/speed/bin/pip wheel --quiet --no-deps --wheel-dir build/speed .
	build/speed/bin/pip install --quiet "$$(ls build/speed/*.whl)[server]" deno pydantic-monty \
		"pyeryx; python_version >= '3.12'"
	$(WITHIN) build/speed/bin/python -m benchmarks.speed --wheel build/speed/*.whl $(SPEED_FLAGS)

.venv/bin/pip:
	$(PYTHON) -m venv .venv
	@# An older pip makes every command import `re`, which slows `fumehood run`.
	.venv/bin/pip install --quiet 'pip>=25.2'

.venv/installed: $(BUILD_INPUTS) | .venv/bin/pip
	@echo "Installing fumehood and building its guests, which takes a minute or two."
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/installed-%: $(BUILD_INPUTS) | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
