PYTHON ?= python3
BIN := .venv/bin

PACKAGED := $(shell find README.md pyproject.toml collectors exporter deploy docs grafana \
	-name __pycache__ -prune -o -type f -print)

.PHONY: demo test test-pythons test-system lint format generate bench dist lock

demo: .venv/runtime
	$(BIN)/hpc-exporter serve --demo

# Many tests wait for a process, so three workers keep two cores busy.
test: .venv/dev
	$(BIN)/pytest -q -n 3 -m 'not slow'

# All unit tests, on the oldest Python that we support, and on the newest. Needs micromamba.
test-pythons: .venv-3.10/dev .venv-newest/dev
	for venv in $(^D); do $$venv/bin/python -V && $$venv/bin/pytest -q -n 3 || exit; done

# Needs root, and changes the machine: use a throw-away one.
test-system: .venv/dev
	tests/system/run

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.11 grafana

format: .venv/dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

# Rewrites the committed files that are made from the code.
generate: .venv/dev
	$(BIN)/python -m hpc_exporter.metrics.reference >docs/metrics.md
	$(BIN)/python grafana/generate.py

# Needs root, as test-system does. `make bench ONLY="ledger soak"` runs a part.
bench: .venv/dev
	tests/system/lab/install-packages
	$(BIN)/python -m tests.bench $(ONLY)

# The .deb, the .rpm and the tarball. docs/install.md says what this needs.
dist: dist/SHA256SUMS

dist/SHA256SUMS: $(PACKAGED)
	$(PYTHON) -B deploy/packages/build.py

# Moves the versions that the packages bundle to the newest.
lock:
	deploy/packages/lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/runtime

.venv-3.10/dev: WANTED := python=3.10
.venv-newest/dev: WANTED := python>=3.15
.venv-%/dev: pyproject.toml
	rm -rf $(@D)
	micromamba create -qy -p $(CURDIR)/$(@D) -c conda-forge --override-channels '$(WANTED)' pip
	$(@D)/bin/pip install -q --disable-pip-version-check --root-user-action=ignore -e '.[dev]'
	touch $@
