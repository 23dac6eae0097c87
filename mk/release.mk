# What a user runs: the demo and the benchmark.

.PHONY: demo bench

# The packages come first and the build is a make of its own, because flags depend on what is installed.
demo:
	@mk/packages.sh build web
	@echo "Building drift, which takes a minute or two the first time."
	@$(MAKE) -s -j$(JOBS) all
	@rm -rf $(BUILD)/demo
	$(BUILD)/drift compare -tp examples/target -gp examples/golden -o $(BUILD)/demo
	@echo
	$(BUILD)/drift graph_visualize -tp examples/target -gp examples/golden -o $(BUILD)/demo
	@echo
	@echo $(BUILD)/drift diagnose -tp examples/target -gp examples/golden
	@$(BUILD)/drift diagnose -tp examples/target -gp examples/golden; test $$? = 3 # The example has a bug.
	@echo
	@echo $(BUILD)/drift diagnose -tp examples/recordings/bad -gp examples/recordings/good
	@$(BUILD)/drift diagnose -tp examples/recordings/bad -gp examples/recordings/good; test $$? = 3

SHARED ?= ../shared
export PEER
bench:
	@mk/packages.sh build web test
	@$(MAKE) -s -j$(JOBS) all $(BENCHMARKS)
	$(PYTHON) tests/bench/bench.py --build $(BUILD) --shared $(SHARED) --peer="$$PEER" --earlier="$(EARLIER)" \
	    --torch-python="$(TORCH_PYTHON)" $(BENCH_ARGS)
