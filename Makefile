PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
LOWEST := $(VENV)/lowest
# Most tests expect a CPU's engines and rounding, so any GPU is hidden from them.
NO_GPU := CUDA_VISIBLE_DEVICES=
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-gpu test-lowest benchmark-gpu lint install

# Pass options as: make demo ARGS="--data photos --seed 1"
demo: $(INSTALLED)
	@$(BIN)/encoderguard demo $(ARGS)

test: $(INSTALLED)
	$(NO_GPU) $(BIN)/pytest $(PARALLEL) -m 'not slow' $(ARGS)

test-all: $(INSTALLED)
	$(NO_GPU) $(BIN)/pytest $(PARALLEL) $(ARGS)
	@$(MAKE) --no-print-directory test-gpu ARGS=

test-gpu: $(INSTALLED)
	@gpus=$$($(BIN)/python -c 'import torch; print(torch.cuda.device_count())') && \
	if [ "$$gpus" = 0 ]; then echo "This machine has no CUDA GPU, so no test ran on one."; \
	else $(BIN)/pytest tests/gpu $(ARGS); fi

benchmark-gpu: $(INSTALLED)
	@$(BIN)/python -m benchmarks.gpu $(ARGS)

test-lowest: $(LOWEST)/.installed
	$(NO_GPU) $(LOWEST)/bin/pytest $(PARALLEL) -m 'not slow' $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("EncoderGuard needs Python 3.11 or later. Name one: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[heic,dev]'
	touch $@

# Each dependency is pinned to its own lower bound, so bounds that conflict fail to install.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		--upgrade --extra heic --output-file $(LOWEST)/pins.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --constraints $(LOWEST)/pins.txt \
		--editable '.[heic,dev]'
	touch $@
