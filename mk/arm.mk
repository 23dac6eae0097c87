# make check-aarch64: checks that the portable tensor kernel is vectorised as `make dist` compiles it, and runs its tests
# under qemu-user. Ascend hosts are Arm.

ARM_TESTS := $(addprefix $(BUILD)/arm-tests/,test_tensor_kernel test_tensor_metrics)

.PHONY: check-aarch64 check-cross
check-aarch64:
	@mk/packages.sh build web dist
	@$(MAKE) -s web $(PACKING)/aarch64-libraries/ready
	@$(MAKE) -s -j$(JOBS) $(call settings_for,aarch64) check-cross

$(BUILD)/arm-tests/%: tests/unit/%.c tests/support/scratch.c $(filter $(BUILD)/obj/daemon/engine/%,$(DAEMON_OBJECTS)) \
    $(BUILD)/obj/daemon/runner/pool.o $(BASE_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -std=c11 -Itests/arm $(INCLUDES) -o $@ $^ $(DAEMON_LIBS)

check-cross: $(ARM_TESTS)
	@tests/arm/check-vectorised.sh $(CC:gcc=objdump) $(BUILD)/obj/daemon/engine/tensor/kernel_plain.o
	@set -e; for test in $^; do $(EMULATOR) $$test; done
