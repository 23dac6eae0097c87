# The libraries that driftd loads only when it needs them (daemon/base/library.h), by the names that linking would record.

LOADED_LIBRARIES := microhttpd systemd xlsxwriter

# Silent, since `make demo` reads this before it has installed the compiler.
soname_of = $(shell exec 2>/dev/null; objdump -p "$$($(CC) $(LDFLAGS) -print-file-name=lib$(1).so)" | sed -n 's/^ *SONAME *//p')

# BUNDLED names a folder of static libraries (mk/dist/libraries.sh). driftd then holds two of the three, and looks their
# functions up in itself. libsystemd is needed only under systemd, which brings it.
ifdef BUNDLED
INCLUDES += -isystem $(BUNDLED)/include -DSONAME_microhttpd='""' -DSONAME_xlsxwriter='""' -DSONAME_systemd='"libsystemd.so.0"'
override LDFLAGS += -L$(BUNDLED)/lib
DAEMON_LIBS += -Wl,--whole-archive -lmicrohttpd -lxlsxwriter -Wl,--no-whole-archive,--dynamic-list=$(BUNDLED)/looked-up
else
INCLUDES += $(foreach name,$(LOADED_LIBRARIES),-DSONAME_$(name)='"$(or $(call soname_of,$(name)),lib$(name).so)"')
endif
DAEMON_LIBS += -ldl -lm

# Lists what a build from source lacks on this machine.
.PHONY: needs
needs:
	@CC="$(CC)" CXX="$(CXX)" mk/needs.sh $(INCLUDES) $(DRAGONBOX) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)

# A program that links them, from which the package learns that it depends on them.
$(BUILD)/loaded-libraries: mk/libraries.mk
	echo 'int main(void) { return 0; }' | $(CC) -x c - -o $@ $(LDFLAGS) -Wl,--no-as-needed $(LOADED_LIBRARIES:%=-l%)
