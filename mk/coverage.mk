# make coverage: the share of the lines in daemon/, client/ and proto/ that the tests run.

COVERAGE_BUILD := build/coverage

.PHONY: coverage
coverage:
	@mk/packages.sh build test coverage
	@find $(wildcard $(COVERAGE_BUILD)) /dev/null -name '*.gcda' -delete
	@$(MAKE) -s check BUILD=$(COVERAGE_BUILD) CFLAGS='-O0 -g --coverage -fprofile-update=atomic'
	gcovr -j $(JOBS) --filter daemon/ --filter client/ --filter proto/ --print-summary \
	    --txt $(COVERAGE_BUILD)/lines.txt --fail-under-line 90 $(COVERAGE_BUILD)
