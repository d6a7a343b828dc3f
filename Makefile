PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL = -m pip install --quiet --constraint constraints.txt
LANGUAGE_SERVER := .venv/node_modules/.bin/yaml-language-server

.PHONY: build test test-versions test-frameworks lint bench
.DEFAULT_GOAL := build

build: .venv/.installed
	$(BIN)/leapp build

test: lint .venv/.peer-installed .venv/.tools-installed .venv/.sdk-installed
	PATH="$(CURDIR)/$(dir $(LANGUAGE_SERVER)):$$PATH" $(BIN)/pytest --numprocesses=auto --dist=worksteal

# Outside CI, as it makes three environments. See tools/versions.py for its ARGS.
test-versions:
	$(PYTHON) tools/versions.py $(ARGS)

# Outside CI too: it installs the training frameworks apart, and trains with each.
test-frameworks:
	$(PYTHON) tools/frameworks.py $(ARGS)

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peer-installed .venv/.bench-installed .venv/.sdk-installed
	$(BIN)/python -m benchmarks $(CASES)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --editable .
	$(BIN)/python -m compileall -q leapp_build
	touch $@

.venv/.dev-installed: .venv/.installed
	$(BIN)/python $(PIP_INSTALL) --editable '.[dev,s3,sftp,ray,hdf5,parquet,ros,warp]'
	# ExecuTorch requires many packages for other devices, which its XNNPACK backend never imports.
	$(BIN)/python $(PIP_INSTALL) --no-deps executorch torchao tabulate
	touch $@

# NVIDIA's LEAPP, the peer of the differential tests and benchmarks, stays out of our environment.
.venv/.peer-installed: .venv/.installed
	$(PYTHON) -m venv .peer
	.peer/bin/python $(PIP_INSTALL) leapp==0.7.2
	touch $@

.venv/.bench-installed: .venv/.peer-installed
	$(BIN)/python $(PIP_INSTALL) transformers
	.peer/bin/python $(PIP_INSTALL) transformers
	$(PYTHON) -m venv .venv/emx
	.venv/emx/bin/python -m pip install --quiet emx-onnx-cgen==1.4.0
	touch $@

# Without micromamba, the test of the generated C++ class is skipped.
.venv/.sdk-installed: .venv/.installed
	if command -v micromamba >/dev/null; then tools/onnxruntime-sdk.sh $(BIN)/python && touch $@; fi

# Without npm, the editor test is skipped.
.venv/.tools-installed: .venv/.installed
	if command -v npm >/dev/null; then npm install --silent --no-audit --no-fund --prefix .venv yaml-language-server@1.25.0; fi
	touch $@
