PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: reproduce test lint lab sync install

## Run every notebook on the bundled banks, into outputs/sample. More flags: ARGS="--only 04".
reproduce: $(INSTALLED)
	$(BIN)/tta reproduce $(ARGS)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/notebook_pairs.py

lab: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter lab notebooks $(ARGS)

## Write each .ipynb again from its script, without outputs.
sync: $(INSTALLED)
	$(BIN)/python scripts/notebook_pairs.py --write

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tta_lib needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@
