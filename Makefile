PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-light install install-benchmarks

demo: install
	$(BIN)/smartcal demo

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-light:
	$(PYTHON) tests/light_install.py

install: .venv/.plain

install-benchmarks: .venv/.test
	$(INSTALL) --editable ".[benchmarks]"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[torch,test]"
	touch .venv/.plain $@
