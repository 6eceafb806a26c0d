# Random schedules of faults, checked against every promise. docs/reference/simulator.md describes them.

.PHONY: soak

SCHEDULES ?= 20000
SEED ?= 0

# `--cfg soak` puts a checksum in place of signatures: see stack/trust/src/soak.rs.
soak: ## Run 20,000 random schedules of faults; SCHEDULES=N and SEED=N change them
	SCHEDULES='$(SCHEDULES)' SEED='$(SEED)' FAILURES='$(CURDIR)/out/soak' RUSTFLAGS='--cfg soak' \
		cargo test --locked --profile soak -p lora-icn-sim --test soak -- --ignored --nocapture
