PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-all test-extras java lint bench

demo: .venv/has-base
	$(BIN)/hushtab demo

test: .venv/has-dev
	$(BIN)/pytest -q -n 2 -m "not spark"

test-all: test test-extras

test-extras: .venv/has-dev .venv/has-spark java
	$(BIN)/pytest -q -m spark

# Spark needs Java 17 or later.
java:
	@java -version 2>/dev/null || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update && $$sudo apt-get install -y default-jre-headless; }

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-dev .venv/has-bench .venv-aim/installed
	for name in speed scale projection adaptive queries; do $(BIN)/python benchmarks/$$name.py || exit; done

.venv-aim/installed:
	$(PYTHON) -m venv .venv-aim
	.venv-aim/bin/python -m pip install --quiet dpmm==0.1.9
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
