PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEVICE ?= cuda
# The CUDA libraries are several gigabytes, so they are installed only beside a GPU.
EXTRAS := $(if $(wildcard /dev/nvidia[0-9]*),[cuda])
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
OP_SOURCES := cuda_ops/CMakeLists.txt $(shell find cuda_ops/csrc service/csrc -type f)
TOOLS := $(CURDIR)/build/tools
PROTOS := runtime/jitney_runtime/core/protos
DEPLOY_TOOLS := $(CURDIR)/build/deploy-tools
WORKER_TESTS := $(addprefix tests/service/,http rpc serving telemetry protocols) tests/runtime/repository \
	$(addprefix tests/runtime/tasks/test_,text.py pictures.py sparse.py spans.py) $(addprefix tests/released/test_,http.py grpc.py)

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
# The tests start hundreds of servers, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test test-workers test-slow test-convert test-deploy soak fuzz lint bench gpu-check protos docs setup

serve: $(VENV)/installed
	exec $(BIN)/jitney serve $(MODEL)

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The servers' tests again, with two fronts and an engine in place of one process.
test-workers: setup
	JITNEY_WORKERS=2 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(WORKER_TESTS)

# Installs, downloads, sanitizers and other people's programs.
test-slow: setup $(TOOLS)/installed
	PATH="$(TOOLS)/bin:$$PATH" JITNEY_TEST_ORT_INCLUDE="$(TOOLS)/conda/include" $(BIN)/pytest -m "slow and not gpu"

# Each framework in an environment of its own: several gigabytes.
test-convert: setup
	$(BIN)/pytest -m convert tests/service/convert

# The chart, the image, monitoring and rolling restarts. Building the image needs root.
test-deploy: setup $(DEPLOY_TOOLS)/installed
	PATH="$(DEPLOY_TOOLS)/bin:$$PATH" $(BIN)/pytest -m deploy tests/deploy tests/released

soak: setup
	$(BIN)/python -m tests.soak --seconds $(or $(SECONDS_TO_SOAK),600)

fuzz: setup
	$(PIP_INSTALL) atheris
	$(BIN)/python -m tests.support.sanitized tests.fuzz.decoders -max_total_time=$(or $(SECONDS_TO_FUZZ),300)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

# Installs nothing, so that it runs with no network. DEVICE=cpu is a dry run.
# DEVICE=standin runs the GPU path on tests/standin, whose first build needs the network.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu.check --device $(DEVICE)

protos: setup
	$(BIN)/python -m grpc_tools.protoc -I$(PROTOS) --descriptor_set_out=$(PROTOS)/descriptors.binpb --include_imports inference.proto

docs: setup
	$(BIN)/python docs/settings_table.py

setup: $(VENV)/installed-dev

$(VENV)/installed: pyproject.toml constraints.txt $(OP_SOURCES)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jitney needs Python 3.11 or later: set PYTHON")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) 'pip>=25.1'
	$(PIP_INSTALL) --editable '.$(EXTRAS)'
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(PIP_INSTALL) --editable '.[all]' --group dev
	@touch $@

$(TOOLS)/installed: tests/install-tools | setup
	tests/install-tools "$(TOOLS)" $(BIN)/python
	@touch $@

$(DEPLOY_TOOLS)/installed: tests/deploy/install-tools | setup
	tests/deploy/install-tools "$(DEPLOY_TOOLS)" $(BIN)/python
	@touch $@
