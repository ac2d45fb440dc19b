PYTHON ?= python3
VENV ?= .venv
MODEL_VENV := build/real-model
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests of one file go to one worker, so that the servers which they share start once.
PYTEST := $(BIN)/python -m pytest -q -n auto --dist loadfile --no-loadscope-reorder

# Tests start thousands of processes, and without stored bytecode each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo real-model test test-slow tools check generate installs bench mutants constraints

demo: $(VENV)/.product
	PATH="$(abspath $(BIN)):$$PATH" bash examples/demo.sh

real-model: $(VENV)/.dev $(MODEL_VENV)/.server
	PATH="$(abspath $(BIN)):$(abspath $(MODEL_VENV)/bin):$$PATH" bash examples/real-model/run.sh

test: tools
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: tools
	$(PYTEST) -m slow $(ARGS)

tools: $(VENV)/.dev
	$(BIN)/python -m tests.support.tools

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/deptry .

generate: $(VENV)/.dev
	$(BIN)/python scripts/generate.py

installs:
	PYTHON=$(PYTHON) bash scripts/check_installs.sh

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

mutants: $(VENV)/.mutants
	$(BIN)/python scripts/mutants.py $(ARGS)

# Pins what a fresh install resolves to today.
constraints:
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/python -m pip install --quiet --editable '.[mutants]'
	build/pins/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) --editable .
	$(BIN)/python -m compileall -q catalogctl
	touch $@

# Tests import a small part of these SDKs, so compiling them whole would be most of the install's time, for nothing.
$(VENV)/.dev: $(VENV)/.product
	$(PIP_INSTALL) --no-compile --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(PIP_INSTALL) --editable '.[bench]'
	touch $@

$(VENV)/.mutants: $(VENV)/.dev
	$(PIP_INSTALL) --editable '.[mutants]'
	touch $@

$(MODEL_VENV)/.server: examples/real-model/requirements.txt
	$(PYTHON) -m venv $(MODEL_VENV)
	$(MODEL_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
