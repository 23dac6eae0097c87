# make check-aarch64: cross-compiles the tensor code, checks that its portable kernel is vectorised, and runs
# its tests under qemu-user. Ascend hosts are Arm.

ARM_PREFIX ?= aarch64-linux-gnu-
ARM_RUN ?= qemu-aarch64
ARM_BUILD := build/aarch64
ARM_TESTS := $(addprefix $(ARM_BUILD)/tests/,test_tensor_kernel test_tensor_metrics)
# The linker drops what the tests do not reach, so the file formats, zlib and C++ are not needed.
ARM_SOURCES := $(wildcard daemon/engine/tensor/*.c) $(patsubst %,daemon/engine/%.c,model/dtype model/shape) \
    daemon/runner/pool.c tests/support/scratch.c \
    $(patsubst %,daemon/base/%.c,alloc arena buffer error file map str)

$(ARM_BUILD)/obj/daemon/engine/tensor/%.o: FILE_FLAGS := $(VECTOR_FLAGS)

$(ARM_BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(ARM_PREFIX)gcc -std=c11 -Itests/arm $(INCLUDES) $(WARNINGS) -ffp-contract=off -O2 -ffunction-sections \
	    $(FILE_FLAGS) -MD -MP -c -o $@ $<

$(ARM_BUILD)/tests/%: $(ARM_BUILD)/obj/tests/unit/%.o $(ARM_SOURCES:%.c=$(ARM_BUILD)/obj/%.o)
	@mkdir -p $(@D)
	$(ARM_PREFIX)gcc -static -pthread -Wl,--gc-sections -o $@ $^ -lm

.PHONY: check-aarch64
check-aarch64: $(ARM_TESTS)
	@tests/arm/check-vectorised.sh $(ARM_PREFIX)objdump $(ARM_BUILD)/obj/daemon/engine/tensor/kernel_plain.o
	@set -e; for test in $^; do $(ARM_RUN) $$test; done

-include $(shell find $(wildcard $(ARM_BUILD)/obj) /dev/null -name '*.d')
