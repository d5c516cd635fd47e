PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo-venv
# PyPI's torch for Linux brings 5 GB of CUDA libraries. The one here has none.
CPU_TORCH ?= https://download.pytorch.org/whl/cpu

# From several sources, pip may take a torch and a torchvision whose builds do not fit. They then
# give way to the default builds of the same releases: unlike ==, === refuses a version with +cpu.
define mend_torch
	@$(@D)/bin/python -c "import torchvision" 2>/dev/null || { \
	  echo "These builds of torch and torchvision do not fit. Installing the default ones."; \
	  $(@D)/bin/pip install --quiet $$($(@D)/bin/pip list --format freeze | \
	    sed -nE 's/^(torch|torchvision)==([^+]*).*/\1===\2/p') && \
	  $(@D)/bin/python -c "import torchvision"; }
endef

.PHONY: install install-demo demo test lint lint-web

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[pytorchvideo,ray,tvl1,test,lint]"
	$(mend_torch)
	touch $@

install-demo: $(DEMO)/ready

# Both CPU builds must come from the one index. A blank hides pip's other sources, which an empty
# value would not, and leaves its settings for proxies and certificates in force.
$(DEMO)/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(DEMO)
	@[ "$$(uname)" != Linux ] || command -v nvidia-smi >/dev/null || \
	  PIP_FIND_LINKS=" " PIP_EXTRA_INDEX_URL=" " $(DEMO)/bin/pip install --quiet --no-compile \
	    --retries 0 --timeout 30 --index-url $(CPU_TORCH) torch torchvision || \
	  echo "PyTorch's CPU build is out of reach, so the demo installs the larger default build."
	$(DEMO)/bin/pip install --quiet --no-compile --editable .
	$(mend_torch)
	touch $@

demo: install-demo
	@mkdir -p build/demo
	@cd build/demo && PATH="$(CURDIR)/$(DEMO)/bin:$$PATH" sh ../../examples/demo.sh

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.ci/web/node_modules: .ci/web/package.json
	npm install --prefix .ci/web --no-package-lock --no-audit --no-fund --silent
	touch $@

lint-web: .ci/web/node_modules
	$</.bin/eslint --config .ci/web/eslint.config.mjs actdet/reports/web
	$</.bin/prettier --print-width 100 --check actdet/reports/web/*.js
