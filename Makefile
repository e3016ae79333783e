PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint faults bench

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
	OPSD_TEST_LONG=1 $(BIN)/pytest --capture=no tests/faults

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(TOPICS)

# torch comes first and by its exact version, so that pip takes a CPU build wherever it is offered one.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $(shell grep '^torch==' constraints.txt)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
