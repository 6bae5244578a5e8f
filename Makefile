PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gitea test-pi soak bench lint format docs pin clean

demo: .venv/ready
	$(BIN)/busctl demo

test: .venv/ready
	$(BIN)/pytest -n 3

test-gitea: .venv/ready .tools/gitea
	PATH="$(CURDIR)/.tools/gitea/bin:$$PATH" $(BIN)/pytest -m gitea

test-pi: .venv/ready .tools/node/bin/pi
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" $(BIN)/pytest -m pi

soak: .venv/ready
	SOAK=1 $(BIN)/pytest tests/faults

bench: .venv/ready
	$(BIN)/python -m tests.bench $(ONLY)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/ready
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/ready
	$(BIN)/python -m tests.manual.reference

# Records the versions that are installed now, for everyone's development and for CI.
pin:
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .tools dist

.tools/gitea:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge gitea

.tools/node:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge 'nodejs>=22.19,<25'

.tools/node/bin/pi: | .tools/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --global --prefix $(CURDIR)/.tools/node \
		--ignore-scripts --silent @earendil-works/pi-coding-agent@1.10.0

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
