# make coverage: the share of the lines in daemon/, client/ and proto/ that the tests run. Slurm's tests need root or sudo.
#
# Runners end by _exit or a signal, and may run as another user, so gcov's writing at exit would lose their counts.
# clang's continuous mode (%c) keeps them in a mapped file for each program, outside a checkout that may be closed.

COVERAGE_BUILD := build/coverage
COVERAGE_COUNTS := /tmp/drift-coverage-$(shell id -u)
COVERAGE_FLAGS := -O1 -fcoverage-mapping -fprofile-instr-generate=$(COVERAGE_COUNTS)/%c%m.profraw -fprofile-update=atomic \
    -Xclang -mllvm -Xclang -runtime-counter-relocation -Qunused-arguments
COVERAGE_MAKE = $(MAKE) -s BUILD=$(COVERAGE_BUILD) WEB_BUILD=$(WEB_BUILD) CC=clang CXX=clang++ CFLAGS='$(COVERAGE_FLAGS)'
COVERAGE_TARGET := 90

.PHONY: coverage coverage-add coverage-report
coverage:
	@mk/packages.sh build web test coverage
	@rm -rf $(COVERAGE_COUNTS) && mkdir -m 755 $(COVERAGE_COUNTS)
	@$(MAKE) -s coverage-add GOALS='check test-slurm'
	@$(MAKE) -s coverage-report

# The first run of a program creates its file, which every user must then be able to write.
coverage-add:
	@$(COVERAGE_MAKE) -j$(JOBS) all
	@for program in drift driftd; do $(COVERAGE_BUILD)/$$program --version >/dev/null; done
	@chmod a+rw $(COVERAGE_COUNTS)/*
	@$(COVERAGE_MAKE) $(GOALS)

COVERAGE_INPUTS = -instr-profile $(COVERAGE_BUILD)/counts $(COVERAGE_BUILD)/driftd -object $(COVERAGE_BUILD)/drift \
    -object $(COVERAGE_BUILD)/manual/write-manual

coverage-report:
	@rm -rf $(COVERAGE_BUILD)/lines
	@llvm-profdata merge -o $(COVERAGE_BUILD)/counts $(COVERAGE_COUNTS)/*.profraw
	@llvm-cov show $(COVERAGE_INPUTS) -output-dir $(COVERAGE_BUILD)/lines daemon client proto
	@llvm-cov export $(COVERAGE_INPUTS) -format lcov -summary-only daemon client proto | \
	    awk -v root="$(CURDIR)/" -v target=$(COVERAGE_TARGET) -f mk/coverage.awk
