PYTHON ?= python3
# Where the native libraries and the Python environments go. CI points it at a folder that it keeps.
CACHE ?= $(CURDIR)
NATIVE := $(CACHE)/.native
TOOLS := $(CACHE)/.venv
CATBOOST := $(CACHE)/.venv-catboost
PEERS := $(CACHE)/.venv-peers

export LIBTORCH ?= $(NATIVE)/torch
export XGBOOST_LIB_DIR ?= $(NATIVE)/xgboost/lib
export CATBOOST_PYTHON ?= $(CATBOOST)/bin/python
export FLOWSIEVE_BINARY := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/release/flowsieve

# $(call install,REQUIREMENTS,FOLDER,COMMAND) runs COMMAND unless FOLDER was made from these requirements.
install = @cmp -s $(1) $(2)/installed.txt || { echo "installing $(1)"; rm -rf $(2) && $(3) && cp $(1) $(2)/installed.txt; }
venv = $(call install,$(1),$(2),$(PYTHON) -m venv $(2) && $(2)/bin/pip install -q $(3) -r $(1))
wheels = $(PYTHON) -m pip install -q --no-compile --target $(NATIVE) -r native-requirements.txt

.PHONY: build demo test lint bench docs native cuda tools

build: native
	cargo build --release --locked

demo: build
	"$(FLOWSIEVE_BINARY)" run demo
	"$(FLOWSIEVE_BINARY)" sql "SELECT host, class, flows, priority, reasons FROM alerts ORDER BY priority DESC LIMIT 10"

test: build tools
	cargo test --release --locked --lib --test '*'
	$(TOOLS)/bin/pytest -n 2

lint: native tools
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy

bench: build
	@test -d "$(FLOWSIEVE_DATA)" || { echo "set FLOWSIEVE_DATA to the folder of data sets; see docs/figures.md"; exit 2; }
	$(call venv,benches/requirements.txt,$(PEERS))
	cargo bench --locked --bench gated_cnn --bench hyperids --bench forest --no-run
	$(PEERS)/bin/python benches/compare.py "$(FLOWSIEVE_DATA)" $(CASES)

docs: build
	"$(FLOWSIEVE_BINARY)" reference schema > docs/pipeline.schema.json
	"$(FLOWSIEVE_BINARY)" reference settings > docs/settings.md
	"$(FLOWSIEVE_BINARY)" reference functions > docs/functions.md

native:
	$(call install,native-requirements.txt,$(NATIVE),$(wheels) --no-deps)
	$(call venv,catboost-requirements.txt,$(CATBOOST),--no-deps)

# Adds the CUDA libraries that libtorch loads, about 3 GB.
cuda: native
	$(wheels) --upgrade

tools:
	$(call venv,tests/requirements.txt,$(TOOLS))
