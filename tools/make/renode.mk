# Renode, and the firmware on emulated boards. docs/reference/emulation.md describes both.

.PHONY: renode emulate check-update

# lora_icn_renode/renode.py looks for this version.
RENODE_VERSION := 1.16.1
RENODE := $(TOOLS)/renode-$(RENODE_VERSION)/bin/renode

tools: renode
renode: $(RENODE)
$(RENODE): | python
	$(PYTHON) tools/conda.py $(TOOLS)/renode-$(RENODE_VERSION) renode-cli=$(RENODE_VERSION) dotnet=10.0.100

emulate: build firmware renode python ## Run the firmware on emulated boards; EMULATE='--nodes 2' passes options
	@PYTHONPATH=emulation/renode $(PYTHON) -m lora_icn_renode \
		--program $(patsubst $(CURDIR)/%,%,$(TARGET))/release/lora-icn $(EMULATE)

check-update: compile-rust firmware renode python ## Send a whole firmware image to emulated nodes, which `test` does not
	$(PYTHON) -m pytest tests/renode/whole_update.py
