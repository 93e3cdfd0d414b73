# scripts/find-python selects the interpreter. To name one: make PYTHON=/path/to/python
BIN := .venv/bin
TOOLS := $(CURDIR)/.tools
# Wheels only, so that no dependency is ever compiled.
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --only-binary :all:
# Every version comes from the lock file.
INSTALL := $(BIN)/python $(PIP_INSTALL) --constraint requirements.lock
LITELLM_VERSION := 1.117.1

.PHONY: run test test-live lint notebooks bench bench-all soak docs lock FORCE

run: .venv/.installed
	@echo "To have the ivy-router command in another terminal: . .venv/bin/activate"
	$(BIN)/ivy-router serve

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-live: .venv/.installed-dev
	tests/live/install-programs "$(TOOLS)"
	IVY_TEST_TOOLS="$(TOOLS)" PATH="$(TOOLS)/conda/bin:$$PATH" $(BIN)/pytest -m live

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: .venv/.installed-notebooks
	$(BIN)/python notebooks/execute.py

bench: .venv/.installed-dev .tools/litellm/.installed-$(LITELLM_VERSION)
	$(BIN)/python -m benchmarks.speed .tools/litellm/bin/litellm

bench-all: bench
	$(BIN)/python -m benchmarks.sizes

soak: .venv/.installed-dev
	$(BIN)/python -m benchmarks.soak

docs: .venv/.installed-dev
	$(BIN)/python docs/generate.py

lock: .venv/.created
	$(BIN)/python $(PIP_INSTALL) uv
	$(BIN)/uv pip compile --quiet --universal --python $(BIN)/python --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

# Checked on every run. The stamp changes only if the environment was created again.
.venv/.created .tools/litellm/.created: FORCE
	@scripts/create-venv $(@D)

.venv/.installed: pyproject.toml requirements.lock .venv/.created
	@echo "Installing ivy-router in .venv (about a minute the first time)"
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: .venv/.installed
	@echo "Installing the test tools"
	$(INSTALL) --editable ".[dev,postgres]"
	@touch $@

.venv/.installed-notebooks: .venv/.installed
	@echo "Installing Jupyter"
	$(INSTALL) --editable ".[notebooks]"
	@touch $@

.tools/litellm/.installed-$(LITELLM_VERSION): .tools/litellm/.created
	@echo "Installing the LiteLLM proxy in an environment of its own"
	.tools/litellm/bin/python $(PIP_INSTALL) "litellm[proxy]==$(LITELLM_VERSION)"
	@touch $@
