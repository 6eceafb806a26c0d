# The paper's experiments and the comparison with LoRaWAN. docs/reference/experiments.md describes them.

.PHONY: experiments

experiments: build python ## Write out/experiments/index.html; EXPERIMENTS='figure-6.6' makes one figure
	@PYTHONPATH=experiments $(PYTHON) -m lora_icn_experiments --lora-icn $(TARGET)/release/lora-icn $(EXPERIMENTS)
