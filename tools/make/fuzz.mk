# Fuzzing the parsers, which `make test` only compiles. tests/fuzz/README.md lists the targets.

.PHONY: fuzz

CARGO_FUZZ_VERSION := 0.13.2
CARGO_FUZZ := $(TOOLS)/cargo-fuzz-$(CARGO_FUZZ_VERSION)/bin/cargo-fuzz
FUZZ ?= $(basename $(notdir $(wildcard tests/fuzz/src/bin/*.rs)))
SECONDS ?= 600

# Our crates forbid `unsafe`, so there is no sanitizer, and stable Rust will do.
fuzz: $(CARGO_FUZZ) ## Fuzz each target for ten minutes; FUZZ=air chooses targets, SECONDS=60 the time
	for target in $(FUZZ); do \
		$(CARGO_FUZZ) run --fuzz-dir tests/fuzz --dev --sanitizer none --features libfuzzer $$target -- \
			-max_total_time=$(SECONDS) -max_len=4096 -timeout=60 -entropic_scale_per_exec_time=1 -print_final_stats=1 || exit; \
	done

$(CARGO_FUZZ):
	cargo install --quiet --locked --debug --root $(@D)/.. cargo-fuzz@$(CARGO_FUZZ_VERSION)
