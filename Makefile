PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo gallery test lint manual sweep bench survey gpu

demo: $(VENV)/.has-core
	$(BIN)/python examples/demo.py demo.png

gallery: $(VENV)/.has-gallery
	cd docs/gallery && for script in ../../examples/gallery/*.py; do "$(abspath $(BIN))/python" $$script || exit; done
	$(BIN)/python examples/demo.py docs/demo.png

test: $(VENV)/.has-test
	$(BIN)/python -m pytest

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: $(VENV)/.has-manual
	$(BIN)/mkdocs build --strict

sweep: $(VENV)/.has-test
	$(BIN)/python -m tests.sweep 0 10000

# The two variables pin OpenBLAS to a slow kernel, which would handicap the peers.
bench: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(CASES)

survey: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.survey $(CASES)

gpu:
	$(MAKE) VENV=.venv-gpu .venv-gpu/.has-gpu
	.venv-gpu/bin/python -c 'import torch; print(torch.cuda.get_device_name())'
	.venv-gpu/bin/python -m pytest tests/test_devices.py tests/test_device_kernels.py
	MONGE_DEVICE=cuda .venv-gpu/bin/python -m benchmarks GPU

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "monge needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
