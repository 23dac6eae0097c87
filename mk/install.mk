# make install, make uninstall and make deb. docs/administration.md is the guide.

UNIT_DIR ?= $(PREFIX)/lib/systemd/system
ZSH_DIR ?= $(PREFIX)/share/zsh/site-functions
MANUAL := $(addprefix $(BUILD)/manual/,drift.1 drift.bash drift.zsh)

$(BUILD)/manual/write-manual: $(MANUAL_OBJECTS) $(filter-out %/main.o,$(CLIENT_OBJECTS)) $(PROTO_OBJECTS) $(BUILD)/libbase.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(CLIENT_LIBS)

$(MANUAL): $(BUILD)/manual/write-manual
	$(EMULATOR) $< $(@F) >$@

$(BUILD)/manual/driftd.conf.5: docs/man/driftd.conf.awk conf/driftd.conf Makefile
	@mkdir -p $(@D)
	awk -v version=$(VERSION) -f $(filter-out Makefile,$^) >$@

# So that `sudo make install` has nothing left to build.
all: $(MANUAL) $(BUILD)/manual/driftd.conf.5

# Pairs of a source and its place. The units name /usr, which becomes PREFIX.
INSTALLED_TEXTS = \
    $(BUILD)/manual/drift.1 "$(PREFIX)/share/man/man1/drift.1" \
    $(BUILD)/manual/driftd.conf.5 "$(PREFIX)/share/man/man5/driftd.conf.5" \
    docs/man/driftd.8 "$(PREFIX)/share/man/man8/driftd.8" \
    $(BUILD)/manual/drift.bash "$(PREFIX)/share/bash-completion/completions/drift" \
    $(BUILD)/manual/drift.zsh "$(ZSH_DIR)/_drift" \
    systemd/driftd.service "$(UNIT_DIR)/driftd.service" \
    systemd/driftd.socket "$(UNIT_DIR)/driftd.socket" \
    systemd/user/driftd.service "$(PREFIX)/lib/systemd/user/driftd.service" \
    systemd/drift.sysusers "$(PREFIX)/lib/sysusers.d/drift.conf" \
    systemd/drift.tmpfiles "$(PREFIX)/lib/tmpfiles.d/drift.conf"
INSTALLED_DATA = $(DESTDIR)$(PREFIX)/share/drift
INSTALLED_DOCS = $(DESTDIR)$(PREFIX)/share/doc/drift

.PHONY: install uninstall relocatable deb
install: all
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/drift $(BUILD)/driftd
	install -D -m 644 -t "$(INSTALLED_DATA)" proto/drift.proto conf/driftd.conf
	install -D -m 644 -t "$(INSTALLED_DOCS)" LICENSE $(wildcard *.md)
	install -D -m 644 -t "$(INSTALLED_DOCS)/docs" docs/*.md docs/*.png
	@# The manual links to these.
	ln -sfn ../../drift "$(INSTALLED_DOCS)/conf"
	ln -sfn ../../drift "$(INSTALLED_DOCS)/proto"
	ln -sfn ../../drift/examples "$(INSTALLED_DOCS)/examples"
	cp -R examples client/python "$(INSTALLED_DATA)/"
	find "$(INSTALLED_DATA)" -name __pycache__ -prune -exec rm -rf {} +
	chmod -R u=rwX,go=rX "$(INSTALLED_DATA)"
	@set -e -- $(INSTALLED_TEXTS); while [ $$# -gt 0 ]; do \
	    sed -e 's|/usr/|$(PREFIX)/|g; s|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|' "$$1" | \
	        install -D -m 644 /dev/stdin "$(DESTDIR)$$2"; shift 2; \
	done

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/drift" "$(DESTDIR)$(PREFIX)/bin/driftd"
	rm -rf "$(INSTALLED_DATA)" "$(INSTALLED_DOCS)"
	@set -e -- $(INSTALLED_TEXTS); while [ $$# -gt 0 ]; do rm -f "$(DESTDIR)$$2"; shift 2; done

# An installation in $(BUILD)/tree that can lie anywhere, for wheels and archives. systemd's units need a fixed place.
relocatable: all
	@rm -rf $(BUILD)/tree $(BUILD)/PREFIX
	@$(MAKE) -s install DESTDIR=$(BUILD)/ PREFIX=PREFIX
	@rm -r $(BUILD)/PREFIX/lib
	@mv $(BUILD)/PREFIX $(BUILD)/tree

DEB_MAINTAINER ?= drift <root@localhost>
DEB_STAGE = $(abspath $(BUILD))/deb/debian/drift

# Writes build/drift_<version>_<architecture>.deb.
deb:
	@mk/packages.sh build web deb
	@$(MAKE) -s -j$(JOBS) all $(BUILD)/loaded-libraries
	@test -s "$(WEB_DIST)/app.js" || { echo "A package must hold the dashboard, so none is made." >&2; exit 1; }
	@rm -rf "$(BUILD)/deb"
	@$(MAKE) -s install DESTDIR="$(DEB_STAGE)" PREFIX=/usr UNIT_DIR=/lib/systemd/system \
	    ZSH_DIR=/usr/share/zsh/vendor-completions
	@mk/debian/pack.sh "$(DEB_STAGE)" $(VERSION) "$(DEB_MAINTAINER)" "$(abspath $(BUILD))"
