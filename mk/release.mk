# What a user runs: the demo, the benchmark and the installation.

.PHONY: demo bench install uninstall

# The packages come first and the build is a make of its own, because flags depend on what is installed.
demo:
	@mk/packages.sh build
	@$(MAKE) -s -j$(JOBS) all
	@rm -rf $(BUILD)/demo
	$(BUILD)/drift compare -tp examples/target -gp examples/golden -o $(BUILD)/demo
	@echo
	$(BUILD)/drift graph_visualize -tp examples/target -gp examples/golden -o $(BUILD)/demo

SHARED ?= ../shared
export PEER
bench:
	@mk/packages.sh build test
	@$(MAKE) -s -j$(JOBS) all $(BENCHMARKS)
	$(PYTHON) tests/bench/bench.py --build $(BUILD) --shared $(SHARED) --peer="$$PEER" $(BENCH_ARGS)

INSTALL_DOCS = $(DESTDIR)$(PREFIX)/share/doc/drift
install: all
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/drift $(BUILD)/driftd
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/drift" proto/drift.proto conf/driftd.conf
	install -D -m 644 -t "$(INSTALL_DOCS)" README.md LICENSE
	install -D -m 644 -t "$(INSTALL_DOCS)/docs" docs/*.md

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/drift" "$(DESTDIR)$(PREFIX)/bin/driftd"
	rm -rf "$(DESTDIR)$(PREFIX)/share/drift" "$(INSTALL_DOCS)"
