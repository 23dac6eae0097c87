# make test-slurm: tests/slurm/ on a real two-node Slurm, which needs root or sudo. Without $(SHARED) it skips the corpus.
# make bench-slurm WIDE=<a folder of tests/bench/large_dumps.py>: the head node's CPU time, and each command's serial share.

IN_CLUSTER = tests/slurm/isolate.sh env PYTHONDONTWRITEBYTECODE=1 DRIFT_BUILD=$(abspath $(BUILD)) \
    DRIFT_SHARED=$(abspath $(SHARED)) $(PYTHON)

$(BUILD)/tests/gate.so: tests/slurm/gate.c
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE -U_FORTIFY_SOURCE $(WARNINGS) -O1 -shared -fPIC -o $@ $<

.PHONY: test-slurm bench-slurm
test-slurm:
	@mk/packages.sh build test slurm
	@$(MAKE) -s -j$(JOBS) all $(BUILD)/tests/gate.so
	$(IN_CLUSTER) -m pytest -q -p no:cacheprovider tests/slurm $(PYTEST_ARGS)

bench-slurm:
	@mk/packages.sh build test slurm
	@$(MAKE) -s -j$(JOBS) all
	$(IN_CLUSTER) tests/slurm/bench.py $(if $(WIDE),--dumps "$(WIDE)") $(BENCH_ARGS)
