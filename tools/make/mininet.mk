# Scenario files on Mininet hosts. docs/reference/emulation.md is the guide.

.PHONY: mininet

# ndnd, the firmware and Renode are fetched or built only for the runs that use them.
MININET_NEEDS := $(if $(findstring --ndnd,$(MININET)),ndnd) \
	$(if $(findstring renode,$(MININET)),firmware renode)

mininet: build python $(MININET_NEEDS) ## Run the chapter 6 experiments in Mininet; MININET=--help lists options
	@LORA_ICN=$(TARGET)/release/lora-icn PYTHONPATH=emulation/mininet:emulation/renode \
		exec $(PYTHON) -m lora_icn_mininet $(MININET)
