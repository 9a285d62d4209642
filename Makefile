PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

# Most installed modules are never imported, so each is compiled when it first is.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable
unexport PYTHONDONTWRITEBYTECODE

PYTEST := $(BIN)/pytest --numprocesses 3 --dist load --maxschedchunk 1

.PHONY: demo dev test test-all lint chaos bench typescript test-typescript

demo: $(VENV)/.server  ## A guided run on a throwaway stack. FILE=chat.json records your own.
	@$(BIN)/intentlog demo $(if $(FILE),"$(FILE)")

dev: $(VENV)/.server  ## A lasting local stack, with its data in .intentlog/
	@$(BIN)/intentlog dev

test: $(VENV)/.astp  ## Every feature, in a few minutes. ARGS="-k seal" goes to pytest.
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.astp  ## Those, and the slow tests: the crash matrix, upgrades, chaos and more
	$(PYTEST) $(ARGS)

typescript: $(VENV)/.server  ## Build the TypeScript client's tarball, in clients/typescript/
	cd clients/typescript && npm install && PYTHON="$(abspath $(BIN)/python)" npm pack

test-typescript: $(VENV)/.astp  ## Its linter, types and tests, which test-all includes
	$(PYTEST) tests/typescript $(ARGS)

chaos: $(VENV)/.dev  ## Random faults against real processes: make chaos SECONDS=1800 SEED=7
	$(BIN)/python -m tests.chaos --seconds $(or $(SECONDS),300) $(if $(SEED),--seed $(SEED))

bench: $(VENV)/.bench  ## intentlog and its peers. ARGS="intentlog naive --rounds 1" runs some.
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "intentlog needs Python 3.11 or newer. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing intentlog into $(VENV), which takes a minute or two..."
	@$(INSTALL) ".[server]"
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@$(INSTALL) ".[server,$*]"
	@touch $@ $(VENV)/.server

# The tests read ASTP's published vectors and proofs, which only its source distribution has.
$(VENV)/.astp: $(VENV)/.dev
	@$(BIN)/pip download --quiet --constraint constraints.txt --no-deps --no-binary astp \
	  --dest $(VENV)/share astp
	@cd $(VENV)/share && tar -xzf astp-*.tar.gz && rm astp-*.tar.gz
	@touch $@
