PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin

# Modules are compiled to bytecode when first imported. Compiling all of PyTorch takes a minute.
INSTALL := $(BIN)/pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

# XLA's compiler spends a sixth of its time in malloc, and idle BLAS threads spin on the other core.
PYTEST := GLIBC_TUNABLES=glibc.malloc.tcache_count=4000 OMP_NUM_THREADS=1 $(BIN)/pytest

.PHONY: run test test-slow lint model gpu-results

# Pass options as in: make run ARGS="--preset smoke"
run: $(VENV)/installed
	$(BIN)/secondsight run $(ARGS)

# Retrains a shipped model, as in: make model FAMILY=grid. After an interruption it resumes.
FAMILY ?= polytope
MODEL_RUN := runs/shipped-$(FAMILY)
model: $(VENV)/installed
	test -e $(MODEL_RUN)/timings.json || $(BIN)/secondsight run $(if $(wildcard $(MODEL_RUN)/config.json),--resume,--family $(FAMILY) --preset shipped --out) $(MODEL_RUN)
	mkdir -p secondsight/shipped/$(FAMILY)
	cd $(MODEL_RUN) && cp config.json metrics.json model.json model.safetensors ../../secondsight/shipped/$(FAMILY)
	mv $(MODEL_RUN) $(MODEL_RUN)-$$(date +%Y%m%d-%H%M%S)

# Checks results against the CPU's, measures speed and trains the gpu preset.
# To rehearse without a GPU: make gpu-results ARGS="--small"
gpu-results: $(VENV)/installed $(if $(findstring --small,$(ARGS)),,$(VENV)/installed-cuda)
	$(BIN)/pip install --quiet xminigrid
	$(BIN)/python -m secondsight.experiments.bench.gpu_results $(ARGS)

test: $(VENV)/installed-test
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) --version || { \
	  echo "Cannot run $(PYTHON). Install Python $(PYTHON_VERSION), or pass its path: make PYTHON=/path/to/python" >&2; \
	  exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[$*]"
	touch $@ $(VENV)/installed
