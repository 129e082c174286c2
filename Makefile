PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal
LOWEST := .venv-lowest
TRACKERS := .venv-trackers
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
QUICK_TESTS ?= tests/config tests/envs tests/nets tests/agents tests/release tests/reports tests/sb3/test_vec_env.py

.PHONY: setup demo test test-all test-cuda test-lowest test-trackers lint

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt torch
	$(BIN)/pip install --constraint constraints.txt --editable '.[minatar,minigrid,ray,slurm,video,dev]'
	touch $@

demo: setup
	$(BIN)/clrl study demo

test: setup
	$(PYTEST) -m 'not slow'

test-all: setup
	$(PYTEST)

# The core methods on a GPU, and then its speed. CUDA_CASES= tests every method.
CUDA_CASES ?= none or cuda_graph or ewc or pseudo_rehearsal or continual_backprop
test-cuda: setup
	$(PYTEST) tests/runs/test_cuda.py -k '$(CUDA_CASES)'
	$(BIN)/python benchmarks/on_gpu.py

# Each dependency at its lower bound. Whatever .venv already has at that version, such as torch, is borrowed from it.
$(LOWEST)/.installed: pyproject.toml | setup
	$(BIN)/python -m venv --clear --without-pip $(LOWEST)
	$(BIN)/python $(SITE) > "$$($(LOWEST)/bin/python $(SITE))/borrowed.pth"
	sed '1,/^dependencies/d' pyproject.toml | grep -oE '[][a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --no-compile --requirement $(LOWEST)/pins.txt
	touch $@

test-lowest: $(LOWEST)/.installed
	PYTHONPATH="$(CURDIR)" $(LOWEST)/bin/python -m pytest -m 'not slow' $(QUICK_TESTS)

test-trackers: setup
	$(BIN)/python -m venv --without-pip $(TRACKERS)
	$(BIN)/python $(SITE) > "$$($(TRACKERS)/bin/python $(SITE))/borrowed.pth"
	$(TRACKERS)/bin/python -m pip install --no-compile wandb mlflow optuna
	PYTHONPATH="$(CURDIR)" $(TRACKERS)/bin/python -m pytest tests/test_trackers.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
