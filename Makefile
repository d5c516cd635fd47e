PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo-venv
# PyPI's torch for Linux brings 5 GB of CUDA libraries. The one here has none.
CPU_TORCH ?= https://download.pytorch.org/whl/cpu

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[pytorchvideo,ray,test,lint]"
	touch $@

$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	-@[ "$$(uname)" != Linux ] || command -v nvidia-smi >/dev/null || \
	  $(DEMO)/bin/pip install --quiet --retries 0 --index-url $(CPU_TORCH) torch torchvision
	$(DEMO)/bin/pip install --quiet --editable .
	touch $@

demo: $(DEMO)/installed
	@mkdir -p build/demo
	@cd build/demo && PATH="$(CURDIR)/$(DEMO)/bin:$$PATH" sh ../../examples/demo.sh

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
