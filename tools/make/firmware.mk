# The node and gateway images, and flashing them. docs/reference/hardware.md is the guide.

.PHONY: firmware door-firmware chip-rust lint-firmware format-firmware flash-node flash-gateway boards

CHIP := thumbv7em-none-eabihf
# The Cargo workspace of the images and the C library, and where its builds go.
CHIP_WORKSPACE := boards/nrf52840
CHIP_TARGET := $(or $(CARGO_TARGET_DIR),$(CHIP_WORKSPACE)/target)
CHIP_OUT := $(CHIP_TARGET)/$(CHIP)/release
FIRMWARE := out/firmware

# The command line can set the next five variables. The environment cannot.
# The board to build for: a file in boards/nrf52840/src/boards. build.rs there has the default.
BOARD_TYPE :=
# The stock node's sensor, by the name of its stream. node/sensors has the sensors.
SENSOR := temp
# The folder of your own node's crate, to build in place of the stock node.
NODE :=
# The node image's version. node/firmware/build.rs has the default.
VERSION :=
# A node accepts only updates of its own product and board. By default the product of your own node
# is the name of its program. Each stock sensor is a product too, so that no update replaces one
# sensor with another. stack/control/src/image.rs also has the name of the default product.
PRODUCT :=
STOCK_PRODUCT := lora-icn-node$(addprefix -,$(filter-out temp,$(shell echo '$(SENSOR)' | tr A-Z a-z)))

PYOCD_VERSION := 0.47.0
PYOCD ?= $(TOOLS)/pyocd-$(PYOCD_VERSION)/bin/pyocd

# Where rustup cannot add the target, conda-forge's Rust builds `core` for it.
CONDA_RUST := $(TOOLS)/rust-1.96
HAS_CHIP_TARGET := test -d "$$(rustc --print target-libdir --target $(CHIP))"
CHIP_ENV := $(HAS_CHIP_TARGET) || \
	export PATH="$(CONDA_RUST)/bin:$$PATH" RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=core;
# An image can hold the names of source files. Short names save ROM, and make the image the same
# whichever folder it is built in.
SHORT_PATHS = $(foreach folder,$(CURDIR) $(wildcard $(or $(CARGO_HOME),$(HOME)/.cargo)/registry/src/*),\
	"--remap-path-prefix=$(folder)/=",)
# $(call CHIP_CARGO,COMMAND) runs cargo in the workspace. Builds for $(CHIP) pass --workspace and
# choose with --bin or --lib: -p would resolve other features, and compile the shared crates again.
CHIP_CARGO = $(CHIP_ENV) cd $(CHIP_WORKSPACE) && LORA_ICN_BOARD_TYPE='$(BOARD_TYPE)' \
	LORA_ICN_SENSOR='$(SENSOR)' LORA_ICN_IMAGE_VERSION='$(VERSION)' cargo $1 --release \
	--config 'target."cfg(all())".rustflags = [$(SHORT_PATHS)]'
# Each of these two copies a node's program to node.elf, and sets the shell variable `product`.
OWN_NODE = program=$$($(call CHIP_CARGO,build) --manifest-path '$(abspath $(NODE))/Cargo.toml' \
	--message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p') && \
	test -n "$$program" && cp "$$program" $(FIRMWARE)/node.elf && product=$$(basename "$$program")
STOCK_NODE = cp $(CHIP_OUT)/node $(FIRMWARE)/node.elf && product=$(STOCK_PRODUCT)
# Every Rust toolchain comes with this objcopy, which needs help to find the LLVM library.
OBJCOPY := LD_LIBRARY_PATH="$$(rustc --print sysroot)/lib" DYLD_LIBRARY_PATH="$$(rustc --print sysroot)/lib" \
	"$$(rustc --print target-libdir)/../bin/rust-objcopy"
IMAGE_TOOL := python3 tools/firmware_image.py
# `cargo fmt --all` would take in the protocol crates too. The sensors' files are named because
# rustfmt does not find modules that a macro declares.
CHIP_FORMAT = cd $(CHIP_WORKSPACE) && cargo fmt $(addprefix -p ,$(CHIP_CRATES)) -- $1 \
	$(abspath $(wildcard node/sensors/src/*.rs))
CHIP_CRATES := lora-icn-board lora-icn-board-crypto lora-icn-boot lora-icn-c lora-icn-sensors \
	door-firmware gateway-firmware node-firmware

compile: door-firmware
lint: lint-firmware
format: format-firmware

chip-rust:
	@$(HAS_CHIP_TARGET) || test -f $(CONDA_RUST)/installed || rustup target add $(CHIP) || \
		$(MAKE) $(CONDA_RUST)/installed
	@$(CHIP_ENV) cd $(CHIP_WORKSPACE) && cargo fetch --target $(CHIP)

# The installer has a venv of its own, since `make test` may be filling the shared one meanwhile.
$(CONDA_RUST)/installed:
	python3 -m venv $(CONDA_RUST)-installer
	$(CONDA_RUST)-installer/bin/pip install --quiet --constraint tools/requirements.txt py-rattler
	$(CONDA_RUST)-installer/bin/python tools/conda.py $(CONDA_RUST) rust=1.96 rust-src=1.96
	touch $@

# The node's .elf and .hex hold the bootloader too. node.bin, for `lora-icn update`, does not.
firmware: chip-rust ## Build out/firmware/{node,gateway}.{elf,hex} and the update node.bin; options: BOARD_TYPE=NAME, SENSOR=STREAM, NODE=FOLDER, VERSION=N
	@$(call CHIP_CARGO,build) --workspace --bin bootloader --bin gateway $(if $(NODE),,--bin node)
	@mkdir -p $(FIRMWARE)
	@$(if $(NODE),$(OWN_NODE),$(STOCK_NODE)) && \
		$(IMAGE_TOOL) product-name -- $(CHIP_OUT)/product.bin "$(or $(PRODUCT),$$product)"
	@cp $(CHIP_OUT)/gateway $(FIRMWARE)/gateway.elf
	@$(CHIP_ENV) $(OBJCOPY) -O binary $(CHIP_OUT)/bootloader $(CHIP_OUT)/bootloader.bin && \
		$(OBJCOPY) --update-section .bootloader=$(CHIP_OUT)/bootloader.bin \
			--update-section .image_product=$(CHIP_OUT)/product.bin $(FIRMWARE)/node.elf && \
		$(OBJCOPY) -O binary --gap-fill 0xff -R .bootloader -R .boot_state $(FIRMWARE)/node.elf $(FIRMWARE)/node.bin
	@$(IMAGE_TOOL) append-digest $(FIRMWARE)/node.bin
	@$(CHIP_ENV) for image in node gateway; do \
		$(OBJCOPY) -O ihex $(FIRMWARE)/$$image.elf $(FIRMWARE)/$$image.hex || exit; \
	done
	@$(IMAGE_TOOL) sizes $(FIRMWARE)/node.elf $(FIRMWARE)/gateway.elf
	@$(if $(NODE),,$(IMAGE_TOOL) check-slot $(FIRMWARE)/node.bin $(FIRMWARE)/node.elf)

door-firmware: firmware
	@$(call CHIP_CARGO,build) --workspace --bin door

# This covers the C library too.
lint-firmware: chip-rust
	$(call CHIP_FORMAT,--check)
	@$(call CHIP_CARGO,clippy) --workspace -- -D warnings

format-firmware:
	$(call CHIP_FORMAT)

flash-node: ## Flash a node and show its identity. BOARD=ID chooses a board; ERASE=1 also erases its key, settings and log
flash-gateway: ## Flash a gateway, in the same way
flash-node flash-gateway: flash-%: build firmware | $(PYOCD)
	$(TARGET)/release/lora-icn flash $* --firmware $(FIRMWARE) --pyocd $(PYOCD) \
		$(if $(filter 1,$(ERASE)),--erase) $(if $(BOARD),--board '$(BOARD)')

boards: | $(PYOCD) ## List the attached boards and their ids
	$(PYOCD) list

$(PYOCD):
	python3 -m venv $(@D)/..
	$(@D)/pip install --quiet pyocd==$(PYOCD_VERSION)
