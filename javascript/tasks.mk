# The npm package's tasks. The top-level Makefile includes this file.

NPM := PATH="$$PATH:$(CURDIR)/.venv/tools/bin" npm
NODE_MODULES := javascript/node_modules/.package-lock.json

.PHONY: javascript javascript-check
javascript: .venv/has-base $(NODE_MODULES) ## Build the npm package, as javascript/strokewise-VERSION.tgz
	cd javascript && $(NPM) pack --loglevel warn

javascript-check: .venv/has-test $(NODE_MODULES) ## Type-check, lint and test the npm package
	cd javascript && $(NPM) run check && $(NPM) test

$(NODE_MODULES): javascript/package-lock.json
	cd javascript && $(NPM) ci --no-audit --no-fund
