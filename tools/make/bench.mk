# The table of performance figures. docs/reference/performance.md has the method.

.PHONY: bench

bench: build ## Print each performance figure beside its target; ONLY=Pull chooses rows, SET=seed=2 varies them
	python3 experiments/benchmarks/bench.py $(TARGET)/release/lora-icn --only '$(ONLY)' $(addprefix --set=,$(SET))
