PYTHON ?= python3
BIN := .venv/bin
DATA ?= data

.PHONY: venv demo test lint peers bench results

venv: .venv/installed

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

benchmarks/work/peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

peers: benchmarks/work/peers/installed

bench: venv peers
	$(BIN)/python -m benchmarks.speed

results: venv peers
	$(BIN)/python -m benchmarks.results $(DATA)

demo: venv
	$(BIN)/lfd demo --overwrite

test: venv
	$(BIN)/python -m compileall -q lfd  # once, since the tests start many processes
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
