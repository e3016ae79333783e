PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint faults bench oldest

demo: .venv/installed
	$(BIN)/opsd demo --once --dir demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scripts.check_structure

faults: .venv/installed-dev
	OPSD_TEST_LONG=1 $(BIN)/pytest --capture=no tests/faults tests/training/test_forecast_story.py

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(TOPICS)

# The demo, with every direct dependency at the lower bound that pyproject.toml gives it.
oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet $(shell grep '^torch==' constraints.txt)
	.venv-oldest/bin/pip install --quiet $(shell sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml)
	.venv-oldest/bin/python -m opsd demo --once --dir .venv-oldest/demo

# torch comes first and by its exact version, so that pip takes a CPU build wherever it is offered one.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $(shell grep '^torch==' constraints.txt)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
