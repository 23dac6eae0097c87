# make test-record TORCH_PYTHON=<a Python with PyTorch, transformers, peft and accelerate>: the tests in tests/torch/.

.PHONY: test-record
test-record:
	@test -n "$(TORCH_PYTHON)" || { echo "Name a Python that has PyTorch: make test-record TORCH_PYTHON=..." >&2; exit 1; }
	@mk/packages.sh build web test
	@$(MAKE) -s -j$(JOBS) all
	DRIFT_BUILD=$(abspath $(BUILD)) DRIFT_TORCH_PYTHON=$$(realpath -s "$$(command -v "$(TORCH_PYTHON)")") \
	    $(PYTHON) -m pytest -q -rfEs -p no:cacheprovider $(or $(TORCH_TESTS),tests/torch) $(PYTEST_ARGS)
