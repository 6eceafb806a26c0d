.PHONY: live bench-collector

SCENARIO ?= host/collector/live.toml
HTTP ?= 8080
READINGS ?= 10000000

live: build ## Run a simulated site with the collector's page, at http://127.0.0.1:8080
	@exec host/collector/live $(TARGET)/release/lora-icn '$(SCENARIO)' '$(HTTP)'

bench-collector: build | python ## Time the page and an export with ten million stored readings
	cargo build --release --locked -p lora-icn -p lora-icn-collector --example fill
	LORA_ICN=$(TARGET)/release/lora-icn PYTHONPATH=tests \
		$(PYTHON) -m collector.bench $(TARGET)/release/examples/fill $(READINGS)
