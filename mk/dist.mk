# make dist: a wheel and an archive for each processor, in build/dist/, which need only glibc 2.28.
# make test-dist TORCH_PYTHON=...: installs them and the git URL as an ordinary user; needs root or sudo.

DIST_ARCHES ?= x86_64 aarch64
PACKING := build/packing
TOOLCHAIN := $(abspath $(PACKING))/toolchain
OLDEST_GCC := $(abspath $(PACKING))/gcc8
CONDA_CREATE = micromamba create -q -y --override-channels -c conda-forge -p

# Each of these takes a processor.
tools_for = $(TOOLCHAIN)/bin/$(1)-conda-linux-gnu-
emulator_for = $(if $(filter-out $(shell uname -m),$(1)),qemu-$(1) -L $(TOOLCHAIN)/$(1)-conda-linux-gnu/sysroot)
settings_for = BUILD=$(PACKING)/$(1) BUNDLED=$(PACKING)/$(1)-libraries WEB_DIST=$(WEB_DIST) CFLAGS=-O2 CPPFLAGS= \
    LDFLAGS=-Wl,-z,relro,-z,noexecstack CC=$(call tools_for,$(1))gcc CXX=$(call tools_for,$(1))g++ \
    AR=$(call tools_for,$(1))ar EMULATOR="$(call emulator_for,$(1))"

# conda's gcc would make each program look for libraries in the toolchain's folder.
$(PACKING)/toolchain/ready:
	@command -v micromamba >/dev/null || { echo "The toolchains come from conda-forge: install micromamba." >&2; exit 1; }
	@rm -rf $(@D)
	@$(CONDA_CREATE) $(TOOLCHAIN) $(foreach to,64 aarch64,gxx_impl_linux-$(to)=14.3 sysroot_linux-$(to)=2.28)
	@sed -i 's/%{!static:-rpath [^}]*}//' $(@D)/lib/gcc/*/*/specs
	@touch $@

$(PACKING)/gcc8/ready:
	@rm -rf $(@D)
	@$(CONDA_CREATE) $(OLDEST_GCC) gxx_impl_linux-64=8.5 sysroot_linux-64=2.28
	@touch $@

$(PACKING)/debian/ready: mk/dist/fetch.sh
	@$< $(@D)
	@touch $@

$(PACKING)/%-libraries/ready: mk/dist/libraries.sh $(PACKING)/toolchain/ready $(PACKING)/debian/ready
	@$< $* $(call tools_for,$*) $(PACKING)/debian $(@D)
	@touch $@

.PHONY: dist test-dist $(DIST_ARCHES:%=dist-%)
dist:
	@mk/packages.sh build web dist
	@$(MAKE) -s web
	@test -s "$(WEB_DIST)/app.js" || { echo "A package must hold the dashboard, so none is made." >&2; exit 1; }
	@rm -rf build/dist
	@$(MAKE) -s -j$(JOBS) $(DIST_ARCHES:%=dist-%)
	@ls build/dist/*

# The programs are linked anew, since make does not know that they depend on the libraries.
$(DIST_ARCHES:%=dist-%): dist-%: $(PACKING)/%-libraries/ready
	@rm -f $(PACKING)/$*/drift $(PACKING)/$*/driftd
	@$(MAKE) -s $(call settings_for,$*) relocatable
	@cp -R $(<D)/licences $(PACKING)/$*/tree/share/doc/drift/
	@sed -n '/^\/\*! /,$$p' $(WEB_DIST)/app.js >$(PACKING)/$*/tree/share/doc/drift/licences/dashboard.txt
	@$(PYTHON) -B mk/dist/pack.py $(PACKING)/$*/tree $* build/dist

test-dist:
	@test -n "$(TORCH_PYTHON)" || { echo "Name a Python that has PyTorch: make test-dist TORCH_PYTHON=..." >&2; exit 1; }
	@mk/packages.sh test test-dist
	@$(MAKE) -s dist $(PACKING)/gcc8/ready
	tests/slurm/isolate.sh env PYTHONDONTWRITEBYTECODE=1 TORCH_PYTHON="$$(realpath -s "$$(command -v $(TORCH_PYTHON))")" \
	    $(PYTHON) -m pytest -q -p no:cacheprovider tests/dist $(PYTEST_ARGS)
