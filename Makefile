PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint docs

demo: .venv/server-installed
	@$(BIN)/python scripts/demo.py

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto $(PYTEST_FLAGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck .ci/run

docs: .venv/dev-installed
	$(BIN)/python scripts/write_docs.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/server-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[server]'
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[server,dev]'
	@touch $@
