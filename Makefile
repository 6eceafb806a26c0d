# `make help` lists the targets. A file in tools/make/ adds a part: it gives `tools`,
# `compile`, `lint` and `check` further prerequisites.

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help build demo test test-rust test-waiting test-long check-rust-long tools compile lint check format \
	python ndnd debian compile-rust lint-rust lint-python check-rust check-python

TOOLS ?= $(CURDIR)/.tools
export TOOLS
VENV := $(TOOLS)/venv
PYTHON := $(VENV)/bin/python
NDND_VERSION := v1.5.2
NDND := $(TOOLS)/ndnd-$(NDND_VERSION)/ndnd
TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
# The command that the outside-in tests run.
LORA_ICN ?= $(TARGET)/debug/lora-icn
export LORA_ICN NDND
PYTHON_SOURCE = $(shell find . \( -name target -o -name out -o -name tests -o -name '.?*' \) -prune -o -name '*.py' -print)

include $(sort $(wildcard tools/make/*.mk))

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

build: ## Build target/release/lora-icn
	cargo build --release --locked -p lora-icn

demo: build ## Simulate a day of a mixed push and pull network
	$(TARGET)/release/lora-icn sim examples/demo.toml --out out/demo

# These tests need the cores to themselves. The other outside-in tests mostly wait.
BUSY_TESTS := tests/install tests/mininet tests/renode tests/test_c_library.py

# Python comes first, since it installs other tools. Then downloads overlap
# compilation, and the tests that wait overlap lint and the Rust tests.
# A number of jobs would start a job server, which cargo warns that it cannot reach.
test: python ## Install the test tools, then run lint, type checks and every test
	$(MAKE) --jobs --output-sync=target tools compile
	$(MAKE) --jobs --output-sync=recurse test-rust test-waiting
	$(PYTHON) -m pytest $(BUSY_TESTS)

test-rust:
	nice $(MAKE) --jobs=1 lint check-rust

test-waiting:
	$(PYTHON) -m pytest $(addprefix --ignore=,$(BUSY_TESTS))

test-long: check-rust-long check-install check-update ## Run the checks that are too slow for `test`

tools: python ndnd debian ## Install the test tools under .tools/ (Debian packages need root)
compile: compile-rust
lint: lint-rust lint-python ## Check formatting, lints and types
check: check-rust check-python ## Run every test; PYTEST='-k bridge' chooses among the outside-in ones

format: python ## Format the Rust and Python code
	cargo fmt --all
	$(VENV)/bin/ruff format .

# One build serves the Rust tests and, as $(LORA_ICN), the outside-in tests.
compile-rust:
	cargo build --locked --workspace --all-targets

lint-rust:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: python
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy --strict $(PYTHON_SOURCE)

check-rust: compile-rust
	cargo test --locked --workspace

check-rust-long: compile-rust
	cargo test --locked --workspace -- --ignored --skip many_schedules

check-python: tools compile
	$(PYTHON) -m pytest $(PYTEST)

PYTHON_STAMP := $(VENV)/installed-$(firstword $(shell cksum tools/requirements.txt))
python: $(PYTHON_STAMP)
$(PYTHON_STAMP):
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement tools/requirements.txt
	touch $@

# `go install` refuses ndnd because its go.mod has a `replace` line.
ndnd: $(NDND)
$(NDND):
	go mod download github.com/named-data/ndnd@$(NDND_VERSION)
	CGO_ENABLED=0 go -C "$$(go env GOMODCACHE)/github.com/named-data/ndnd@$(NDND_VERSION)" build -o $(abspath $@) ./cmd/ndnd

debian:
	tools/debian-packages tools/debian.txt
