# The linters. clang-tidy keeps a stamp for each file, so a second run looks only at what changed.

C_FILES := $(shell find $(wildcard client daemon proto tests) -name '*.[ch]' -o -name '*.cc')
SHELL_FILES := .ci/run $(shell find $(wildcard examples mk tests) -name '*.sh')
TIDY_STAMPS := $(patsubst %,$(BUILD)/tidy/%.ok,$(filter %.c %.cc,$(C_FILES)))
RUFF ?= ruff

.PHONY: lint lint-format lint-layers lint-tidy lint-scripts format
lint: lint-format lint-layers lint-tidy lint-scripts

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-layers:
	@mk/layers.sh
	@mk/spellings.sh

lint-tidy: $(TIDY_STAMPS)

$(BUILD)/tidy/%.c.ok: %.c .clang-tidy | $(PROTO_HEADER)
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- -std=c11 $(INCLUDES) $(FILE_FLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

$(BUILD)/tidy/%.cc.ok: %.cc .clang-tidy
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- -std=c++17 $(INCLUDES) $(DRAGONBOX) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

lint-scripts:
	shellcheck $(SHELL_FILES)
	$(RUFF) check .
	$(RUFF) format --check .
	mypy --strict --ignore-missing-imports --cache-dir $(BUILD)/mypy examples/client.py
	mypy --strict --ignore-missing-imports --cache-dir $(BUILD)/mypy mk/dist client/python/drift

format:
	@clang-format -i $(C_FILES)
	$(RUFF) format .
