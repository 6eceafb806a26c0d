# The release archive. docs/reference/install.md describes it.

.PHONY: dist archive check-install

DIST := out/dist
RELEASE = lora-icn-$(lastword $(shell $(LORA_ICN) --version))-$(shell rustc --print host-tuple)

dist: build firmware c-library ## Make the release archive, in out/dist
	@$(MAKE) --no-print-directory archive LORA_ICN=$(TARGET)/release/lora-icn

# Packs what has been built, so that `make test` can try the archive with the command that it has.
# host/cli/src/firmware.rs knows where the firmware goes.
archive: TOP = $(DIST)/$(RELEASE)
archive:
	@rm -rf $(TOP)
	@install -D $(LORA_ICN) $(TOP)/bin/lora-icn
	@install -Dm 644 -t $(TOP)/lib/systemd/system host/systemd/*.service
	@install -Dm 644 -t $(TOP)/share/lora-icn/firmware $(FIRMWARE)/node.bin \
		$(foreach image,node gateway,$(FIRMWARE)/$(image).elf $(FIRMWARE)/$(image).hex)
	@cp -R $(C_LIBRARY) $(TOP)/share/lora-icn/c-library
	@cp -R node/c/example $(TOP)/share/lora-icn/c-library/example
	@$(LORA_ICN) examples $(TOP)/share/lora-icn/examples >/dev/null
	@install -Dm 644 -t $(TOP)/share/doc/lora-icn LICENSE README.md
	@cp -R docs $(TOP)/share/doc/lora-icn/docs
	@cd $(TOP)/share && mkdir -p bash-completion/completions zsh/site-functions fish/vendor_completions.d && \
		../bin/lora-icn completions bash >bash-completion/completions/lora-icn && \
		../bin/lora-icn completions zsh >zsh/site-functions/_lora-icn && \
		../bin/lora-icn completions fish >fish/vendor_completions.d/lora-icn.fish
	@cd $(DIST) && tar --sort=name --owner=0 --group=0 --mode=go=rX -czf $(RELEASE).tar.gz $(RELEASE) && \
		sha256sum $(RELEASE).tar.gz >$(RELEASE).tar.gz.sha256 && rm -r $(RELEASE)
	@echo $(TOP).tar.gz

check-install: dist python ## Try the release archive and `cargo install` outside the tree, which `test` does in part
	LORA_ICN=$(TARGET)/release/lora-icn $(PYTHON) -m pytest tests/install/test_archive.py tests/install/from_git.py
