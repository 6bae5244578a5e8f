PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format pin clean

demo: .venv/ready
	$(BIN)/busctl demo

test: .venv/ready
	$(BIN)/pytest -n 3

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/ready
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Records the versions that are installed now, for everyone's development and for CI.
pin:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .tools dist

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
