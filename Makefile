PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

LOWEST ?= build/lowest
CORE_TESTS ?= $(addprefix tests/test_,config.py damage.py formats.py image_pixels.py images.py studies.py tables.py user_code.py)

.PHONY: demo test test-lowest lint docs bench

demo: $(VENV)/.installed
	$(BIN)/regcli train regcli/config/quickstart.yaml
	$(BIN)/regcli train regcli/config/quickstart.yaml regularizers.augmentation=true
	$(BIN)/regcli compare runs/quickstart-* --test

# Two tests run at once, so torch's threads must sleep while they wait for each other.
test: $(VENV)/.installed-dev
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2

# The core tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --only-binary :all: -r pyproject.toml
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python pytest hypothesis xlsxwriter
	PYTHONPATH=$(CURDIR) $(LOWEST)/bin/python -m pytest $(CORE_TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed
	$(BIN)/python -c "from regcli.reporting.reference import reference; print(reference(), end='')" > docs/config.md
	$(BIN)/regcli schema > docs/config.schema.json

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.installed
