# The node as a C library, and its example. docs/reference/c-library.md is the guide.

.PHONY: c-library c-rust c-example c-figures

C_LIBRARY := out/c-library
C_HEADER := $(C_LIBRARY)/include/lora_icn.h
CBINDGEN_VERSION := 0.29.4
CBINDGEN := $(TOOLS)/cbindgen-$(CBINDGEN_VERSION)/bin/cbindgen

# The folders of lib/ to build, and the Rust target of each.
C_CPUS := host cortex-m4 cortex-m4f
C_TRIPLE_host = $(shell rustc --print host-tuple)
C_TRIPLE_cortex-m4 := thumbv7em-none-eabi
C_TRIPLE_cortex-m4f = $(CHIP)
# The hard-float library shares its build with the firmware. The others need builds of their own.
C_OTHER_CPUS = $(filter-out cortex-m4f,$(C_CPUS))
C_ARCHIVES := $(C_CPUS:%=$(C_LIBRARY)/lib/%/liblora_icn.a)
.PHONY: $(C_ARCHIVES)

compile: c-library

c-library: $(C_HEADER) $(C_ARCHIVES) ## Build the node as a C library, in out/c-library

$(C_HEADER): $(wildcard node/c/src/*.rs) node/c/cbindgen.toml $(CBINDGEN)
	@mkdir -p $(@D)
	$(CBINDGEN) --quiet --config node/c/cbindgen.toml node/c/src/lib.rs >$@

# Where rustup lacks the hard-float target, CHIP_ENV builds `core` from source for all three.
c-rust: chip-rust
	@! $(HAS_CHIP_TARGET) || test -d "$$(rustc --print target-libdir --target $(C_TRIPLE_cortex-m4))" || \
		rustup target add $(C_TRIPLE_cortex-m4)
	@$(if $(filter cortex-m4f,$(C_CPUS)),$(call CHIP_CARGO,build) --workspace --lib)
	@$(if $(C_OTHER_CPUS),$(call CHIP_CARGO,build) --config profile.release.debug=false -p lora-icn-c \
		$(foreach cpu,$(C_OTHER_CPUS),--target $(C_TRIPLE_$(cpu))))

# Rust's archive has thousands of global symbols, many of which libgcc and libc define too. To avoid
# clashes, all that the library uses is linked into one object, and only its own functions stay global.
# The GNU-stack note is removed because arm-none-eabi-ld would warn that other objects lack one.
$(C_ARCHIVES): $(C_LIBRARY)/lib/%/liblora_icn.a: c-rust $(C_HEADER)
	@mkdir -p $(@D) && rm -f $@
	@$(CHIP_ENV) "$$(rustc --print target-libdir)/../bin/rust-lld" -flavor gnu --relocatable --gc-sections \
		--force-group-allocation $$(sed -nE 's/^[a-z0-9_]+ (lora_icn_[a-z_]+)\(.*/--undefined=\1/p' $(C_HEADER)) \
		-o $(@D)/lora_icn.o $(CHIP_TARGET)/$(C_TRIPLE_$*)/release/liblora_icn.a && \
		$(OBJCOPY) --wildcard --keep-global-symbol='lora_icn_*' --strip-debug \
		--remove-section=.llvmbc --remove-section=.llvmcmd \
		$(if $(filter-out host,$*),--remove-section=.note.GNU-stack) $(@D)/lora_icn.o
	@ar rcsD $@ $(@D)/lora_icn.o && rm $(@D)/lora_icn.o

c-example: c-library compile-rust ## Run the C example in a simulated site, under AddressSanitizer
	$(CC) -std=c99 -g -fsanitize=address,undefined -I $(C_LIBRARY)/include node/c/example/*.c \
		$(C_LIBRARY)/lib/host/liblora_icn.a -o out/c-example
	$(TARGET)/debug/examples/guest 'get /lora/c1/level/next' 'call led on' -- out/c-example

c-figures: c-library compile-rust python debian ## Print the C library's sizes, stack and instruction counts
	$(PYTHON) -m pytest --quiet --capture=no --durations=1 tests/test_c_library.py -k figures

$(CBINDGEN):
	cargo install --quiet --locked --debug --config profile.dev.debug=false --root $(@D)/.. cbindgen@$(CBINDGEN_VERSION)
