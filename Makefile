PYTHON ?= python3
VENV   ?= .venv
BIN    := $(VENV)/bin

# Most installed modules are never imported, so each is compiled when it first is.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo dev test lint chaos matrix bench

demo: $(VENV)/.server  ## A guided run on a throwaway stack. FILE=chat.json records your own.
	@$(BIN)/intentlog demo $(if $(FILE),"$(FILE)")

dev: $(VENV)/.server  ## A lasting local stack, with its data in .intentlog/
	@$(BIN)/intentlog dev

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

matrix: $(VENV)/.dev  ## The crash matrix, with the cases that `test` leaves out as equivalent
	INTENTLOG_TEST_MATRIX=full $(MAKE) test ARGS=tests/faults/test_crash_matrix.py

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
