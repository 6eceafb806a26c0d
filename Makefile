# `make help` lists the targets. A file in tools/make/ adds a part: it gives `tools`,
# `compile`, `lint` and `check` further prerequisites.

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help build demo test test-rust test-host test-renode test-long test-long-update \
	test-long-others tools compile lint check format python ndnd debian compile-rust lint-rust \
	lint-python check-rust check-rust-long check-python check-python-long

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

# Downloads overlap compilation. The outside-in tests spend much of their time waiting, so three
# groups of checks then run side by side.
# Mininet's links keep real time, so its tests come last and have the cores to themselves.
# `--jobs` has no number, since that would start a job server that cargo cannot reach.
test: ## Install the test tools, then run lint, type checks and tests
	$(MAKE) --jobs --output-sync=target tools compile
	$(MAKE) --jobs --output-sync=recurse test-rust test-host test-renode
	$(PYTHON) -m pytest tests/mininet

test-rust:
	nice $(MAKE) --jobs=1 lint check-rust

# The two groups of outside-in tests are chosen to take about equally long.
BESIDE_RENODE := tests/experiments tests/install

test-host:
	$(PYTHON) -m pytest $(addprefix --ignore=,tests/mininet tests/renode $(BESIDE_RENODE))

test-renode:
	$(PYTHON) -m pytest tests/renode $(BESIDE_RENODE)

# The update in Renode takes longest and mostly waits, so it runs beside the other checks.
test-long: ## Run the checks that are too slow for `test`
	$(MAKE) --jobs --output-sync=target tools compile
	$(MAKE) --jobs --output-sync=recurse test-long-update test-long-others

test-long-update:
	$(PYTHON) -m pytest tests/renode/whole_update.py

test-long-others:
	$(MAKE) --jobs=1 check-python-long check-rust-long check-install

tools: python ndnd debian ## Install the test tools under .tools/ (Debian packages need root)
compile: compile-rust
lint: lint-rust lint-python ## Check formatting, lints and types
check: check-rust check-python ## Run the tests of `test` without lint; PYTEST='-k bridge' chooses among the outside-in ones

# rustfmt does not find modules that a macro declares, so the collector's outputs are named.
RUSTFMT = cargo fmt --all -- $1 $(wildcard host/collector/src/outputs/*.rs)

format: python ## Format the Rust and Python code
	$(call RUSTFMT)
	$(VENV)/bin/ruff format .

# One build serves the Rust tests and, as $(LORA_ICN), the outside-in tests.
# The fuzz targets are left to clippy, which compiles them without generating code.
compile-rust:
	cargo build --locked --workspace --exclude lora-icn-fuzz --all-targets

lint-rust:
	$(call RUSTFMT,--check)
	python3 tools/import_circles.py
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: python
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy --strict $(PYTHON_SOURCE)

check-rust: compile-rust
	cargo test --locked --workspace --exclude lora-icn-fuzz

check-rust-long: compile-rust
	cargo test --locked --workspace -- --ignored --skip many_schedules_keep_every_promise

check-python: tools compile
	$(PYTHON) -m pytest $(PYTEST)

check-python-long: tools compile
	$(PYTHON) -m pytest -m long

PYTHON_STAMP := $(VENV)/installed-$(firstword $(shell cksum tools/requirements.txt))
python: $(PYTHON_STAMP)
$(PYTHON_STAMP):
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --no-compile --requirement tools/requirements.txt
	touch $@

# `go install` refuses ndnd because its go.mod has a `replace` line. Without optimisation it
# builds sooner, and is still far faster than a LoRa site needs.
ndnd: $(NDND)
$(NDND):
	go mod download github.com/named-data/ndnd@$(NDND_VERSION)
	CGO_ENABLED=0 go -C "$$(go env GOMODCACHE)/github.com/named-data/ndnd@$(NDND_VERSION)" build \
		-gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o $(abspath $@) ./cmd/ndnd

debian:
	tools/debian-packages tools/debian.txt
