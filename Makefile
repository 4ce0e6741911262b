PYTHON ?= python3
LESSONS ?= notebooks
RUN ?= outputs/lessons
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal
SERVED = $(if $(filter /% ../% ~%,$(LESSONS)),$(LESSONS),--LabApp.default_url=/lab/tree/$(LESSONS))
OFFLINE = $(if $(wildcard wheels/*.whl),--no-index --find-links wheels)

.PHONY: reproduce test test-all lint lab sync course lessons record site wheels install

## Run every notebook on the bundled banks, into outputs/sample. More flags: ARGS="--only 04".
reproduce: $(INSTALLED)
	$(BIN)/tta reproduce $(ARGS)

## Every equation, format and promise.
test: $(INSTALLED)
	$(PYTEST) -m "not slow" $(ARGS)

## Those, and the tests that need a browser, the wheel or whole notebooks.
test-all: $(INSTALLED)
	$(PYTEST) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/notebook_pairs.py
	$(BIN)/python scripts/make_course.py --check
	$(BIN)/python scripts/publish_lessons.py --check

## For the student copies: LESSONS=course/student. It serves the checkout, so that links open.
lab: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter lab $(SERVED) $(ARGS)

## Write each .ipynb again from its script, without outputs.
sync: $(INSTALLED)
	$(BIN)/python scripts/notebook_pairs.py --write

## Write the student copies into course/student.
course: sync
	$(BIN)/python scripts/make_course.py

## Execute the lessons again, into the copies that outputs/lessons keeps for readers.
lessons: course
	$(BIN)/tta reproduce --set progress=false $(ARGS)
	$(BIN)/python scripts/publish_lessons.py outputs/sample

## Make outputs/laptop and outputs/peers again, offline, from banks/ and outputs/answers. It resumes.
record: $(INSTALLED)
	$(BIN)/python scripts/make_record.py $(ARGS)

## Build site/index.html from those copies. From a run of your own: RUN=outputs/sample.
site: $(INSTALLED)
	$(BIN)/python scripts/make_site.py $(RUN) site

## Download every package into wheels/, for machines with no network. Given "-e .", pip would
## archive this folder as well. `editables` is what installing that line needs.
wheels: $(INSTALLED)
	$(BIN)/python -m pip download --quiet $$(grep '==' requirements.txt) editables --dest wheels

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tta_lib needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(OFFLINE) -r requirements.txt
	touch $@
