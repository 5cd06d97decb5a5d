PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
INSTALLED := .venv/.installed
ORACLES_INSTALLED := .venv/.oracles-installed

.PHONY: help install demo test test-unit check-install bench chaos soak lint format docs lock clean

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-13s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Create .venv and download Redis; KAFKA=local also downloads Kafka
	@$(BIN)/python -m emsrisk.runtime.servers $(if $(KAFKA),kafka)

demo: install ## Run the demo on a simulated county; KAFKA=local runs it through Kafka
	$(BIN)/emsrisk demo $(if $(KAFKA),--kafka $(KAFKA))

test: $(ORACLES_INSTALLED) ## Run every test, against real Redis, Kafka, Prometheus and Chromium
	@$(BIN)/python -m emsrisk.runtime.servers kafka
	@$(BIN)/python -m tests.support.browser
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-unit: $(ORACLES_INSTALLED) ## Run the fast unit tests, which need no services
	$(BIN)/pytest -m 'unit and not slow'

check-install: $(INSTALLED) ## Run the demo from a clean install of the wheel and of the git URL; FROM=wheel
	@$(BIN)/python -m emsrisk.runtime.servers kafka
	$(BIN)/pytest -m installation tests/e2e/test_installation.py $(if $(FROM),-k $(FROM))

bench: install ## Measure referral quality, models and speed; DATA=directory of dispatch logs
	@for benchmark in 'referrals $(DATA)' shift report duplicates drain alerts scale; do \
		$(BIN)/python -m benchmarks.$$benchmark || exit_status=1; \
	done; exit $${exit_status:-0}

chaos: $(INSTALLED) ## Inject 200 faults under a million events, and check for data loss; SEED=N
	@$(BIN)/python -m emsrisk.runtime.servers kafka
	$(BIN)/python -m tests.chaos $(if $(SEED),--seed $(SEED))

soak: $(INSTALLED) ## Check that memory use is stable over 20 minutes of constant load
	@$(BIN)/python -m emsrisk.runtime.servers kafka
	$(BIN)/python -m benchmarks.soak

lint: $(INSTALLED) ## Check style, types and the layering of packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy docs/generate_reference.py
	$(BIN)/lint-imports

format: $(INSTALLED) ## Format the code and apply ruff's automatic fixes
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(INSTALLED) ## Regenerate the command, settings, metrics and storage references
	$(BIN)/python -m docs.generate_reference

lock: | $(BIN)/uv ## Pin the dependencies of pyproject.toml in requirements.txt
	$(BIN)/uv pip compile -q --universal --python-version 3.15 --no-header --no-annotate \
		--group dev --all-extras pyproject.toml -o requirements.txt

clean: ## Remove .venv and the tools' caches; patient data and downloaded services are kept
	rm -rf .venv dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# Precompile bytecode: if Python cannot write its cache, every start takes several seconds.
$(INSTALLED): pyproject.toml requirements.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	@$(BIN)/python -m compileall -q -x '[/\\]\.' .
	@touch $@

# Reference implementations that only the tests import.
$(ORACLES_INSTALLED): $(INSTALLED)
	$(BIN)/uv pip install -q --python $(BIN)/python --constraint requirements.txt --group oracles
	@touch $@

# Debian's Python may lack ensurepip, so fall back to the system's pip.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { \
		echo "emsrisk needs Python 3.15 or newer. Specify it: make install PYTHON=python3.15" >&2; \
		exit 1; }
	$(PYTHON) -m venv --without-pip .venv
	@if $(BIN)/python -m ensurepip >/dev/null 2>&1; then pip="$(BIN)/python -m pip"; \
	elif $(PYTHON) -m pip --version >/dev/null 2>&1; then pip="$(PYTHON) -m pip --python $(BIN)/python"; \
	else echo "$(PYTHON) has no pip. On Debian or Ubuntu: sudo apt install python3-venv" >&2; exit 1; \
	fi; $$pip install -q --disable-pip-version-check uv
