PYTHON ?= python3
BIN := .venv/bin
SEEDS ?= 100000
FIRST ?= 0

# Packages are installed uncompiled, which is quick, so Python must be let to cache what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo soak bench crds

# The tests and the tools.
.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/all

# The product alone, with every platform.
.venv/all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[all]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

test: .venv/dev
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict core plugins examples/plugin/poolwright_acme examples/policy
	$(BIN)/lint-imports

demo: .venv/all
	$(BIN)/poolwright sandbox $(foreach name,aws azure kubevirt powervs nutanix,-f examples/$(name).yaml) -- sh examples/demo.sh

soak: .venv/dev
	$(BIN)/python -m tests.simulation.soak $(SEEDS) $(FIRST)

bench: .venv/dev
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH)

crds: .venv/all
	$(BIN)/poolwright schema --crd > deploy/crds/crds.yaml
