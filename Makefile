PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/mcnet demo -o demo/$$(date +%Y%m%d-%H%M%S)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
