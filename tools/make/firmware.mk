# The node and gateway images, and flashing them. docs/hardware.md is the guide.

.PHONY: firmware door-firmware chip-rust lint-firmware format-firmware flash-node flash-gateway boards

CHIP := thumbv7em-none-eabihf
CHIP_OUT := $(or $(CARGO_TARGET_DIR),boards/nrf52840/target)/$(CHIP)/release
FIRMWARE := out/firmware
FIRMWARE_CRATES := -p lora-icn-board -p lora-icn-boot -p node-firmware -p gateway-firmware -p door-firmware
# The node image's version, from the command line only. node/firmware/build.rs has the default.
VERSION :=
NODE :=
# A node takes only an image of its own product and board. Your own node's product is the name of
# its program, unless PRODUCT gives another. stack/control/src/image.rs has the stock names too.
PRODUCT :=
STOCK_PRODUCT := lora-icn-node
IMAGE_BOARD := nrf52840dk-sx1276
PYOCD_VERSION := 0.47.0
PYOCD ?= $(TOOLS)/pyocd-$(PYOCD_VERSION)/bin/pyocd

# Where rustup cannot add the target, conda-forge's Rust builds `core` for it.
CONDA_RUST := $(TOOLS)/rust-1.96
HAS_CHIP_TARGET := test -d "$$(rustc --print target-libdir --target $(CHIP))"
CHIP_ENV := $(HAS_CHIP_TARGET) || \
	export PATH="$(CONDA_RUST)/bin:$$PATH" RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=core;
# An image holds the file name of each possible panic. Short names save ROM, and make the image
# the same in every folder.
SHORT_PATHS = $(foreach folder,$(CURDIR) $(wildcard $(or $(CARGO_HOME),$(HOME)/.cargo)/registry/src/*),\
	"--remap-path-prefix=$(folder)/=",)
CHIP_CARGO = $(CHIP_ENV) cd boards/nrf52840 && LORA_ICN_IMAGE_VERSION='$(VERSION)' cargo $1 --release \
	--config 'target.$(CHIP).rustflags = [$(SHORT_PATHS)]'
OWN_NODE = program=$$($(call CHIP_CARGO,build) --manifest-path '$(abspath $(NODE))/Cargo.toml' \
	--message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p') && \
	test -n "$$program" && cp "$$program" $(FIRMWARE)/node.elf && product=$$(basename "$$program")
STOCK_NODE = cp $(CHIP_OUT)/node $(FIRMWARE)/node.elf && product=$(STOCK_PRODUCT)
WRITE_NAMES := python3 -c 'import pathlib, re, sys; file, *names = sys.argv[1:]; \
	all(re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]{0,31}", name) for name in names) or \
	sys.exit("give PRODUCT up to 32 of A-Z a-z 0-9 . _ -, starting with a letter or digit"); \
	pathlib.Path(file).write_bytes(b"".join(name.encode().ljust(32, bytes(1)) for name in names))'
# Every Rust comes with this objcopy, but does not tell it where LLVM is.
OBJCOPY := LD_LIBRARY_PATH="$$(rustc --print sysroot)/lib" DYLD_LIBRARY_PATH="$$(rustc --print sysroot)/lib" \
	"$$(rustc --print target-libdir)/../bin/rust-objcopy"
# `lora-icn update` knows a damaged file by this.
APPEND_DIGEST := python3 -c 'import hashlib, pathlib, sys; file = pathlib.Path(sys.argv[1]); \
	image = file.read_bytes(); file.write_bytes(image + hashlib.sha256(image).digest())'
SIZES := NR == 1 { file = $$1 } \
	/^\.(vector_table|image_header|image_names|text|rodata|data) / { rom += $$2 } \
	/^\.(data|bss|uninit|stack) / { ram += $$2 } \
	/^\.stack / { stack = $$2 } \
	END { printf "%-25s ROM %6d B, RAM %6d B with %d B of stack\n", file, rom, ram, stack }

compile: door-firmware
lint: lint-firmware
format: format-firmware

chip-rust:
	@$(HAS_CHIP_TARGET) || test -f $(CONDA_RUST)/installed || rustup target add $(CHIP) || \
		$(MAKE) $(CONDA_RUST)/installed
	@$(CHIP_ENV) cd boards/nrf52840 && cargo fetch --target $(CHIP)

# The installer has a venv of its own, since `make test` may be filling the shared one meanwhile.
$(CONDA_RUST)/installed:
	python3 -m venv $(CONDA_RUST)-installer
	$(CONDA_RUST)-installer/bin/pip install --quiet --constraint tools/requirements.txt py-rattler
	$(CONDA_RUST)-installer/bin/python tools/conda.py $(CONDA_RUST) rust=1.96 rust-src=1.96
	touch $@

# The node's .elf and .hex hold the bootloader too. node.bin, for `lora-icn update`, does not.
firmware: chip-rust ## Build out/firmware/{node,gateway}.{elf,hex} and the update node.bin; VERSION=2 numbers that, NODE=FOLDER builds your own node
	@$(call CHIP_CARGO,build) --workspace --exclude door-firmware
	@mkdir -p $(FIRMWARE)
	@$(if $(NODE),$(OWN_NODE),$(STOCK_NODE)) && \
		$(WRITE_NAMES) $(CHIP_OUT)/names.bin "$(or $(PRODUCT),$$product)" $(IMAGE_BOARD)
	@cp $(CHIP_OUT)/gateway $(FIRMWARE)/gateway.elf
	@$(CHIP_ENV) $(OBJCOPY) -O binary $(CHIP_OUT)/bootloader $(CHIP_OUT)/bootloader.bin && \
		$(OBJCOPY) --update-section .bootloader=$(CHIP_OUT)/bootloader.bin \
			--update-section .image_names=$(CHIP_OUT)/names.bin $(FIRMWARE)/node.elf && \
		$(OBJCOPY) -O binary --gap-fill 0xff -R .bootloader -R .boot_state $(FIRMWARE)/node.elf $(FIRMWARE)/node.bin
	@$(APPEND_DIGEST) $(FIRMWARE)/node.bin
	@$(CHIP_ENV) for image in node gateway; do \
		$(OBJCOPY) -O ihex $(FIRMWARE)/$$image.elf $(FIRMWARE)/$$image.hex && \
		size -A $(FIRMWARE)/$$image.elf | awk '$(SIZES)' || exit; \
	done

door-firmware: firmware
	@$(call CHIP_CARGO,build) --workspace

lint-firmware: chip-rust
	cd boards/nrf52840 && cargo fmt $(FIRMWARE_CRATES) --check
	@$(call CHIP_CARGO,clippy) --workspace -- -D warnings

format-firmware:
	cd boards/nrf52840 && cargo fmt $(FIRMWARE_CRATES)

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
