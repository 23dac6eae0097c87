# make            build/drift and build/driftd
# make demo       install what is missing, build, and run drift on examples/
# make test       the same for the tests
# make lint       clang-format, clang-tidy, shellcheck, ruff and mypy
# make bench      speed beside msprobe (docs/performance.md)
# make install    under PREFIX and DESTDIR
# make dist       wheels and archives for x86-64 and aarch64, in build/dist/
# make deb        a Debian package, in build/
#
# docs/development.md has the rest: sanitizers, fuzzing, single tests.

VERSION := 0.2.0
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory

include mk/build.mk
include $(filter-out mk/build.mk,$(sort $(wildcard mk/*.mk)))

.PHONY: clean
clean:
	rm -rf build
