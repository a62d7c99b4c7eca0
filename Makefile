PYTHON ?= python3
WORK ?= build
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: benchmarks demo docs examples lint test test-quick test-light install install-benchmarks knowledge

demo: install
	$(BIN)/smartcal demo

# Any warning fails the build. Open site/index.html.
docs: .venv/.test
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env -c docs/_site -d build/doctrees . site

# Runs the walk-throughs, and rewrites the outputs and pictures that they show.
examples: .venv/.test
	for page in examples/*.md; do OMP_NUM_THREADS=1 $(BIN)/python -m tests.support.refresh $$page || exit; done

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint
	$(PYTEST)

test-quick: .venv/.test
	$(PYTEST) -m "not slow"

test-light:
	$(PYTHON) tests/light_install.py

knowledge: install-benchmarks
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.rebuild --data $(DATA) --work $(WORK)/knowledge

# ONLY names tables or groups; see benchmarks/run.py.
benchmarks: install-benchmarks
	$(BIN)/python -m benchmarks.run --data $(DATA) --work $(WORK) $(ONLY)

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
