# Unit tests (cmocka), end-to-end tests (pytest, through the real programs) and fuzz targets.

# Debian's own Python, which sees the python3-* packages.
PYTHON ?= /usr/bin/python3

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/fuzz_*.c))
BENCHMARKS := $(patsubst tests/bench/%.c,$(BUILD)/bench/%,$(wildcard tests/bench/*.c))
SUPPORT_OBJECTS := $(call objects_of,$(wildcard tests/support/*.c))

# Everything but the two main() functions; a test links only the members that it uses.
$(BUILD)/libdrift.a: $(filter-out %/main.o,$(DAEMON_OBJECTS) $(CLIENT_OBJECTS)) $(PROTO_OBJECTS) $(BASE_OBJECTS) \
    $(SUPPORT_OBJECTS)
	@rm -f $@
	@$(AR) qcsT $@ $^

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libdrift.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(DAEMON_LIBS) -lcmocka

$(BUILD)/fuzz/%: $(BUILD)/obj/tests/fuzz/%.o $(BUILD)/libdrift.a
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(DAEMON_LIBS)

$(BUILD)/bench/%: $(BUILD)/obj/tests/bench/%.o $(BUILD)/libdrift.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(DAEMON_LIBS)

.PHONY: check-unit check-e2e fuzzers
check-unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

E2E_TESTS ?= tests/e2e
check-e2e: all
	DRIFT_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -q -rfEs $(E2E_TESTS) $(PYTEST_ARGS)

fuzzers: $(FUZZERS)

.PHONY: test check fuzz-replay fuzz
test:
	@mk/packages.sh build web test
	@$(MAKE) check

# Builds side by side, then runs one suite at a time.
check:
	@$(MAKE) -s -j$(JOBS) all $(UNIT_TESTS)
	@$(MAKE) -s check-unit
	@$(MAKE) -s check-e2e

# With SANITIZE=fuzzer. Each target starts from its seeds; what it finds stays under the build folder.
FUZZ_SECONDS ?= 60
fuzz: $(FUZZERS)
	@set -e; for fuzzer in $^; do \
	    mkdir -p $$fuzzer.corpus; echo "$$fuzzer"; \
	    $$fuzzer $(FUZZ_FLAGS) -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$$fuzzer. $$fuzzer.corpus \
	        tests/fuzz/seeds/$${fuzzer##*/fuzz_} >$$fuzzer.log 2>&1 || { tail -40 $$fuzzer.log; exit 1; }; \
	done

# Only the seeds: mutations differ from machine to machine, whatever their seed.
fuzz-replay: $(FUZZERS)
	@rm -rf $(addsuffix .corpus,$(FUZZERS))
	@$(MAKE) -s fuzz FUZZ_FLAGS=-runs=0
