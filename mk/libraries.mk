# The libraries that driftd loads only when it needs them (daemon/base/library.h), by the names that linking would record.

LOADED_LIBRARIES := microhttpd systemd xlsxwriter

# Silent, since `make demo` reads this before it has installed the compiler.
soname_of = $(shell exec 2>/dev/null; objdump -p "$$($(CC) $(LDFLAGS) -print-file-name=lib$(1).so)" | sed -n 's/^ *SONAME *//p')
INCLUDES += $(foreach name,$(LOADED_LIBRARIES),-DSONAME_$(name)='"$(or $(call soname_of,$(name)),lib$(name).so)"')

# A program that links them, from which the package learns that it depends on them.
$(BUILD)/loaded-libraries: mk/libraries.mk
	echo 'int main(void) { return 0; }' | $(CC) -x c - -o $@ $(LDFLAGS) -Wl,--no-as-needed $(LOADED_LIBRARIES:%=-l%)
