# make agreement PEER=<msprobe's command>: both tools on generated dumps, with every difference printed.

.PHONY: agreement
agreement: all
	$(PYTHON) tests/bench/agreement.py --build $(BUILD) --shared $(SHARED) --peer="$$PEER" $(AGREEMENT_ARGS)
