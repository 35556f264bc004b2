PYTHON ?= python$(shell cat .python-version)
DRAWINGS ?= $(if $(STROKEWISE_DATA),$(STROKEWISE_DATA)/quickdraw/test,data/quickdraw-raw)
BIN := .venv/bin
PROTOS := $(wildcard proto/strokewise/v1/*.proto)
SOURCES := api cli common inference kernels models services sketches training deploy benchmarks tests setup.py .ci/*.py

# NVIDIA's wheel of the Triton server needs x86-64, glibc 2.35, and Python 3.12 to embed.
HAS_PYTHON_3_12 = $(shell python3.12 --version 2>/dev/null)
TRITON_SERVER ?= $(if $(HAS_PYTHON_3_12)$(shell command -v micromamba),$(shell python3 -c "import platform as p; \
	libc, version = p.libc_ver(); \
	print('yes' if p.machine() == 'x86_64' and libc == 'glibc' \
		and [*map(int, version.split('.'))] >= [2, 35] else 'no')"))
TEST_DEPENDENCIES := .venv/has-test $(if $(filter yes,$(TRITON_SERVER)),.venv/has-triton)

# The markers of the tests that this machine cannot run. CI sets it to nothing.
SKIPPED_MARKERS ?= $(strip $(if $(filter yes,$(TRITON_SERVER)),,triton_server) \
	$(if $(shell command -v initdb)$(wildcard /usr/lib/postgresql/*/bin/initdb),,postgresql) \
	$(if $(shell command -v chromium || command -v google-chrome),,browser) \
	$(if $(shell command -v firefox),,firefox) \
	$(if $(wildcard .venv/has-tools),,cluster_tools) \
	$(shell unshare --map-root-user --mount true 2>/dev/null || echo small_disk))

.PHONY: help demo test tools triton lint types tree proto proto-check traces traces-check wheel-check bench soak gpu-check
help: ## List these tasks
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: .venv/has-base ## Start the service, classify the examples over gRPC, and stop
	@deploy/demo.sh $(BIN)/strokewise examples

test: $(TEST_DEPENDENCIES) ## Run the tests
	$(if $(SKIPPED_MARKERS),@echo "Skipped as their programs are missing (see pytest --markers): $(SKIPPED_MARKERS)")
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(if $(SKIPPED_MARKERS),-m "not ($(subst $() ,$() or ,$(SKIPPED_MARKERS)))")

tools: .venv/has-tools ## Install kube-apiserver, etcd, kubectl, grpcurl, geckodriver and Node for the tests

.venv/has-tools: Makefile | $(BIN)/python
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/tools --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd grpcurl geckodriver $(if $(shell command -v npm),,nodejs=26)
	@touch $@

triton: .venv/has-triton ## Install NVIDIA's Triton server, for `strokewise serve --triton local`

.venv/has-triton: pyproject.toml setup.py | .venv/triton/bin/python3
	.venv/triton/bin/python3 -m pip install --disable-pip-version-check --editable ".[triton-server,gpu,pictures]"
	@touch $@

.venv/triton/bin/python3: | $(BIN)/python
	$(if $(HAS_PYTHON_3_12),python3.12 -m venv .venv/triton,\
		micromamba create --yes --quiet --prefix $(CURDIR)/.venv/triton --channel conda-forge python=3.12 pip)

lint: .venv/has-lint types proto-check traces-check ## Check style, types, import contracts, Dockerfiles and generated code
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/hadolint deploy/*.Dockerfile
	cd $(TREE) && $(CURDIR)/$(BIN)/lint-imports --no-logo $(CURDIR)/pyproject.toml

# mypy and import-linter cannot follow setup.py's directory mapping, so they read a tree of symlinks.
TREE := build/tree
tree:
	@mkdir -p $(TREE)/strokewise
	@for part in api/*.py api/py.typed common sketches kernels models inference training services cli proto/strokewise/v1; do \
		ln -sfn $(CURDIR)/$$part $(TREE)/strokewise/; done

types: tree | $(BIN)/mypy ## Check the source with strict mypy
	cd $(TREE) && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml -p strokewise

generate = $(BIN)/python -m grpc_tools.protoc --proto_path=proto \
	--plugin=$(BIN)/protoc-gen-mypy --plugin=$(BIN)/protoc-gen-mypy_grpc \
	--python_out=$(1) --mypy_out=quiet:$(1) --grpc_python_out=$(1) --mypy_grpc_out=quiet:$(1) $(PROTOS)

proto: .venv/has-lint ## Regenerate the gRPC code from proto/
	$(call generate,proto)

proto-check: .venv/has-lint ## Lint proto/, and fail when its generated code is stale
	$(BIN)/buf lint proto
	@rm -rf build/proto && mkdir -p build/proto && $(call generate,build/proto)
	@diff -r -x __init__.py -x __pycache__ -x '*.proto' build/proto/strokewise proto/strokewise \
		|| { echo "The generated code is stale: run make proto"; exit 1; }

traces: | $(BIN)/pytest ## Regenerate the shipped ONNX traces, after a change to models/ or kernels/
	$(BIN)/python -m strokewise.inference.export.trace

traces-check: | $(BIN)/strokewise ## Fail when the shipped traces are stale
	$(BIN)/python -m strokewise.inference.export.shipped_traces

wheel-check: $(TEST_DEPENDENCIES) ## Install HEAD without extras outside the checkout, and use it
	.ci/wheel-check $(if $(filter yes,$(TRITON_SERVER)),--triton local)

bench: $(TEST_DEPENDENCIES) .venv/has-bench ## Measure speed against the baselines, on the raw drawings of DRAWINGS=directory
	$(BIN)/python -m benchmarks.run $(DRAWINGS) $(OPTIONS)

soak: $(TEST_DEPENDENCIES) ## Hold a server at full load for ten minutes, and watch its memory
	$(BIN)/python -m benchmarks.soak $(DRAWINGS)

# Installs nothing, so it needs no network: without a .venv, it uses the machine's own torch.
gpu-check: tree ## Run the GPU's correctness checks and microbenchmarks
	PYTHONPATH=$(CURDIR)/$(TREE) $(firstword $(wildcard $(BIN)/python) python3) -m benchmarks.gpu_check

include javascript/tasks.mk

# Each stamp file records one set of dependencies, so a task installs only what it needs.
# A set also satisfies the smaller sets that it includes.
.venv/has-base: EXTRAS :=
.venv/has-test: EXTRAS := [test]
.venv/has-test: INCLUDED_STAMPS := .venv/has-base
.venv/has-bench: EXTRAS := [bench]
.venv/has-lint: EXTRAS := [dev]
.venv/has-lint: INCLUDED_STAMPS := .venv/has-base .venv/has-test
.venv/has-base .venv/has-test .venv/has-bench .venv/has-lint: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".$(EXTRAS)"
	@touch $@ $(INCLUDED_STAMPS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/strokewise:
	$(MAKE) .venv/has-base

$(BIN)/pytest:
	$(MAKE) .venv/has-test

$(BIN)/mypy:
	$(MAKE) .venv/has-lint
