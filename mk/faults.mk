# Injected faults. `make check` tries a sample of the calls of each job, and `make check-faults` every call.

FAULT_LIBRARY := $(BUILD)/tests/faults.so

$(FAULT_LIBRARY): tests/faults/preload.c
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE $(WARNINGS) -O1 -shared -fPIC -o $@ $<

# The sanitizers replace the allocator themselves.
ifndef SANITIZE
check-e2e: $(FAULT_LIBRARY)
endif

.PHONY: check-faults
check-faults:
	@DRIFT_EVERY_FAULT=1 $(MAKE) -s check-e2e PYTEST_ARGS='-k test_faults -s'
