# Each target sets up .venv first, if need be.
PYTHON ?= python3
# `dev` adds every optional dependency, so that no test skips for want of one.
EXTRAS ?= test
# A command to run the offline tests and the speed benchmark inside, such as .ci/isolated.
WITHIN ?=
# How many tests run at once.
JOBS ?= $(shell nproc)

export PATH := $(CURDIR)/.venv/bin:$(PATH)
GUEST_SOURCES := $(shell find guests -type f -not -path '*/__pycache__/*' -not -path '*/node_modules/*')
BUILD_INPUTS := pyproject.toml $(GUEST_SOURCES) \
	$(shell find src/fumehood/sandbox -name seccomp_rules.py -o -name binding.py)

.PHONY: bench check fast test lint docs speed

bench: .venv/installed
	.venv/bin/fumehood bench

check: .venv/installed-dev
	@$(MAKE) --no-print-directory --jobs=2 --output-sync --keep-going lint fast EXTRAS=dev

fast: .venv/installed-$(EXTRAS)
	@.venv/bin/pytest -q -n $(JOBS) --dist loadfile -m "not registry and not alone" \
		$(addprefix tests/,$(shell grep '^[a-z_]' tests/fast.txt)) $(PYTEST_FLAGS)

# Three lanes: most tests side by side, then those that need the machine alone, then those that need
# the network. Each worker gets a WITHIN of its own, so it sees only its own containers and cgroups.
# pytest's status 5 means that a lane selected nothing, which fails only if it is so for all three.
test: .venv/installed-$(EXTRAS)
	@status=5; \
	lane() { "$$@" $(PYTEST_FLAGS); case $$?,$$status in 2,*) exit 2;; 5,*|0,1) ;; 0,*) status=0;; *) status=1;; esac; }; \
	lane .venv/bin/pytest -m "not registry and not alone" --dist loadfile \
		--tx "$(JOBS)*popen//python=$(WITHIN) '$(CURDIR)/.venv/bin/python'"; \
	lane $(WITHIN) .venv/bin/pytest -m "alone and not registry"; \
	lane .venv/bin/pytest -m registry; \
	exit $$status

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

# The manual, in build/site. Any warning fails, such as a dead link or a page that mkdocs.yml omits.
docs: .venv/installed-$(if $(filter dev,$(EXTRAS)),dev,docs)
	.venv/bin/mkdocs build --strict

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
