# The two programs. SANITIZE=address, thread or fuzzer builds into a folder of its own under build/.
# Warnings are errors there, and with WERROR=1.

BUILD ?= build$(if $(SANITIZE),/$(SANITIZE))
CFLAGS ?= $(if $(SANITIZE),-O1,-O2) -g
PKG_CONFIG ?= pkg-config

SANITIZE_address := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZE_thread := -fsanitize=thread
# clang takes NULL + 0, the end of an empty vector, for an overflow. gcc's build keeps that check.
SANITIZE_fuzzer := $(SANITIZE_address) -fno-sanitize=pointer-overflow -fsanitize=fuzzer-no-link
ifeq ($(SANITIZE),fuzzer)
CC := clang
CXX := clang++
endif

WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wformat=2 $(if $(WERROR)$(SANITIZE),-Werror)
DRAGONBOX := $(addprefix -isystem ,$(lastword $(wildcard /usr/include/dragonbox-*)))
INCLUDES := -D_GNU_SOURCE -DDRIFT_VERSION='"$(VERSION)"' -Idaemon -I. -isystem $(BUILD)/generated
# Contraction into fused multiply-adds would make the digits depend on the processor.
COMMON_FLAGS = $(WARNINGS) -ffp-contract=off -pthread $(SANITIZE_$(SANITIZE)) $(CFLAGS)
LINK = $(CC) $(COMMON_FLAGS) -Wl,--as-needed $(LDFLAGS)

CLIENT_LIBS := -lprotobuf-c -ljansson -lm
DAEMON_LIBS := $(CLIENT_LIBS) -luv -lsqlite3 -linih -lyaml -lexpat -lz

sources_in = $(sort $(shell find $(wildcard $(1)) /dev/null -name '*.c' -o -name '*.cc'))
objects_of = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))

PROTO_HEADER := $(patsubst proto/%.proto,$(BUILD)/generated/%.pb-c.h,$(wildcard proto/*.proto))
BASE_OBJECTS := $(call objects_of,$(call sources_in,daemon/base))
PROTO_OBJECTS := $(call objects_of,$(call sources_in,proto)) $(PROTO_HEADER:.h=.o)
MANUAL_OBJECTS := $(call objects_of,$(call sources_in,client/manual))
CLIENT_OBJECTS := $(filter-out $(MANUAL_OBJECTS),$(call objects_of,$(call sources_in,client)))
DAEMON_OBJECTS := $(filter-out $(BASE_OBJECTS),$(call objects_of,$(call sources_in,daemon)))

.PHONY: all
all: $(BUILD)/drift $(BUILD)/driftd $(BUILD)/python

# Where `drift record` finds the recorder.
$(BUILD)/python:
	@mkdir -p $(@D)
	@ln -sfnr client/python $@

$(BUILD)/libbase.a: $(BASE_OBJECTS)
	@rm -f $@
	@$(AR) qcsT $@ $^

# The client links no engine, and of the base layer only what it uses.
$(BUILD)/drift: $(CLIENT_OBJECTS) $(PROTO_OBJECTS) $(BUILD)/libbase.a
	$(LINK) -o $@ $^ $(CLIENT_LIBS)

$(BUILD)/driftd: $(DAEMON_OBJECTS) $(PROTO_OBJECTS) $(BASE_OBJECTS)
	$(LINK) -o $@ $^ $(DAEMON_LIBS)

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: proto/%.proto
	@mkdir -p $(@D)
	@command -v protoc-c >/dev/null || { echo "Packages are missing. To install them: mk/packages.sh build web" >&2; exit 1; }
	protoc-c --proto_path=proto --c_out=$(@D) $<

# protoc-c leaves out a pair of braces for bytes in a oneof.
$(BUILD)/generated/%.o: $(BUILD)/generated/%.c
	$(CC) $(INCLUDES) $(CPPFLAGS) $(COMMON_FLAGS) -Wno-missing-braces -c -o $@ $<

# The tensor code is written for the vectoriser. Neither flag changes a result.
VECTOR_FLAGS := -ftree-vectorize -fno-trapping-math
$(BUILD)/obj/daemon/engine/tensor/%.o: FILE_FLAGS := $(VECTOR_FLAGS)

$(BUILD)/obj/daemon/runner/strict_alloc.o: FILE_FLAGS := $(if $(SANITIZE),-DDRIFT_SANITIZED)

# The version stands in the Makefile, and drift and driftd must agree on it.
$(call objects_of,$(shell grep -rl --include='*.c' DRIFT_VERSION client daemon proto)): Makefile

$(BUILD)/obj/%.o: %.c | $(PROTO_HEADER)
	@mkdir -p $(@D)
	$(CC) -std=c11 $(INCLUDES) $(CPPFLAGS) $(COMMON_FLAGS) $(FILE_FLAGS) -MD -MP -c -o $@ $<

$(BUILD)/obj/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -fno-exceptions -fno-rtti -fno-threadsafe-statics $(INCLUDES) $(DRAGONBOX) $(CPPFLAGS) \
	    $(COMMON_FLAGS) -fno-sanitize=vptr -MD -MP -c -o $@ $<

-include $(shell find $(wildcard $(BUILD)/obj) /dev/null -name '*.d')
