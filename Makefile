PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
FLOORS ?= .venv-floors
JOBS ?= 2

.PHONY: demo test test-floors lint bench lock

demo: $(VENV)/.base
	$(BIN)/manyarms simulate --actions 1000000 --dim 16 --report demo-report.html

test: $(VENV)/.dev
	$(BIN)/pytest -q -n $(JOBS)

# Two versions of Numba would keep replacing each other's compiled code in one cache.
test-floors: $(FLOORS)/.dev
	NUMBA_CACHE_DIR=$(abspath $(FLOORS))/numba $(FLOORS)/bin/pytest -q -n $(JOBS) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# torch, which only a rival needs, is left out: it would bring CUDA's packages with it.
lock: $(BIN)/python
	$(BIN)/pip install -q uv
	echo torch | $(BIN)/uv pip compile -q pyproject.toml --excludes - --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install -q -c requirements.lock -e .
	touch $@

# Tests start many processes, and pip leaves no bytecode for an editable install.
$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install -q -c requirements.lock -e '.[$*]'
	$(BIN)/python -m compileall -q src
	touch $@

# What users install is held to its floor. The test tools are the newest that fit beside it.
$(FLOORS)/.dev: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/pip install -q uv
	$(FLOORS)/bin/uv pip compile -q pyproject.toml --extra chem --extra dask --extra serve \
		--extra postgres --python $(FLOORS)/bin/python --resolution lowest-direct --upgrade -o $(FLOORS)/floors.txt
	$(FLOORS)/bin/uv pip install -q --compile-bytecode --python $(FLOORS)/bin/python \
		-r $(FLOORS)/floors.txt -e '.[dev]'
	$(FLOORS)/bin/python -m compileall -q src
	touch $@
