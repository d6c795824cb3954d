# Every target sets up what it needs in .venv. `make test PYTHON=python3.15` picks another interpreter.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv

# Trust the system's certificate authorities, as pip does, so that a private one works.
export UV_SYSTEM_CERTS ?= true

CREATED := $(VENV)/.created-by-$(notdir $(PYTHON))
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint format install dist clean

demo: $(INSTALLED)
	$(BIN)/li-adapter demo

test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

install: $(INSTALLED)

dist: $(CREATED)
	$(UV) build --python $(BIN)/python

clean:
	rm -rf $(VENV) build dist

$(CREATED):
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet uv
	touch $@

# Python files are used in place. A change to native/ compiles the module again.
$(INSTALLED): $(CREATED) pyproject.toml native $(wildcard native/*.*)
	$(UV) pip install --python $(BIN)/python --reinstall-package li-adapter \
		--editable . --all-extras --requirements pyproject.toml --group dev
	touch $@
