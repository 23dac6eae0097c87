# The dashboard: its bundle, which all builds share, its linters and its browser tests.

WEB_BUILD := $(patsubst %/$(SANITIZE),%,$(BUILD))/web
# A folder that `make web` filled on another machine serves one that is cut off.
WEB_DIST ?= $(WEB_BUILD)/dist
WEB_SOURCES := $(shell find daemon/web/src daemon/web/styles -type f) \
    $(addprefix daemon/web/,bundle.js package-lock.json tsconfig.json)
WEB_TOOLS := $(WEB_BUILD)/tools/node_modules

DAEMON_LIBS += -lnettle

.PHONY: web web-tools web-scripts lint-web format-web test-browser check-browser
web: $(WEB_DIST)/app.js

$(WEB_BUILD)/dist/app.js: $(WEB_SOURCES)
	@mk/web.sh bundle $(WEB_BUILD)

$(BUILD)/obj/daemon/web/assets.o: $(WEB_DIST)/app.js $(wildcard daemon/web/*.html daemon/web/*.svg)
$(BUILD)/obj/daemon/web/assets.o $(BUILD)/tidy/daemon/web/assets.c.ok: FILE_FLAGS := -DWEB_DIST='"$(WEB_DIST)"'

# Node.js looks for packages beside the sources.
web-tools:
	@mk/web.sh install $(WEB_BUILD)/tools
	@ln -sfn $(abspath $(WEB_TOOLS)) daemon/web/node_modules

lint: lint-web
lint-web: web-tools
	cd daemon/web && node_modules/.bin/tsc && node_modules/.bin/eslint --max-warnings 0 .
	cd daemon/web && node_modules/.bin/prettier --log-level warn --check src styles tests *.js

format: format-web
format-web: web-tools
	cd daemon/web && node_modules/.bin/prettier --log-level warn --write src styles tests *.js

test-browser:
	@mk/packages.sh build web browser
	@$(MAKE) -s -j$(JOBS) all
	@$(MAKE) -s check-browser

# Node.js 18 does not run TypeScript.
web-scripts: web-tools
	@$(WEB_TOOLS)/.bin/esbuild daemon/web/tests/*.test.ts daemon/web/tests/bench.ts --bundle --packages=external \
	    --platform=node --format=esm --sourcemap=inline --log-level=warning --outdir=$(WEB_BUILD)/tools

BROWSER_TESTS ?= $(patsubst daemon/web/tests/%.test.ts,%,$(wildcard daemon/web/tests/*.test.ts))
check-browser: all web-scripts
	status=0; for name in $(BROWSER_TESTS); do \
	    DRIFT_BUILD=$(abspath $(BUILD)) node --enable-source-maps $(BROWSER_ARGS) $(WEB_BUILD)/tools/$$name.test.js || status=1; \
	done; exit $$status
