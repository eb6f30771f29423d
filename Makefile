# Each target sets up what it needs in .venv. ARGS goes to the command: make test ARGS=tests.config
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: deb deployment programs run test demo interop cluster browser faults fuzz fuzz-api lint docs

run: .venv/has-all state/console.conf
	@mkdir -p state/states state/pillar
	@sed "s/PASSWORD/$$(cut -d: -f2 state/passwords)/" packaging/first-steps.txt
	@"$(BIN)/twistd" --nodaemon --pidfile= tmaster -c master.conf

state/console.conf:
	@mkdir -p state
	@umask 077; $(PYTHON) -c 'import secrets; print("admin:" + secrets.token_hex(12))' > state/passwords
	@cp packaging/console.conf $@

test: .venv/has-test
	"$(BIN)/trial" $(or $(ARGS),tmaster)

demo: .venv/has-all
	"$(BIN)/python" -m suites.demo

interop: .venv/has-test .venv/has-browser
	"$(BIN)/python" -m suites.interop $(ARGS)

# Needs PostgreSQL.
cluster: .venv/has-test
	"$(BIN)/trial" $(or $(ARGS),suites.cluster)

programs: .venv/has-test
	"$(BIN)/trial" $(or $(ARGS),suites.programs)

deb:
	packaging/debian/build

# Needs root, a PYTHON that others may read, PostgreSQL, PgBouncer, Prometheus and the git history.
deployment: .venv/has-test
	"$(BIN)/python" -m suites.interop $(patsubst %,--scenarios suites/deployment/%.py,upgrade databases monitoring ssh) \
	  $(or $(ARGS),upgrade databases monitoring ssh)

# Needs Chromium on PATH.
browser: .venv/has-test .venv/has-browser
	"$(BIN)/trial" $(or $(ARGS),suites.browser)

fuzz: .venv/has-test .venv/has-fuzz
	FUZZ_SHARE=1 "$(BIN)/trial" tests.guards.test_fuzz
	"$(BIN)/python" -m suites.fuzz.parsers $(ARGS)

# Needs unshare, iproute2 and libfaketime.
faults: .venv/has-test
	"$(BIN)/python" -m suites.faults $(ARGS)

fuzz-api: .venv/has-test .venv/has-fuzz
	"$(BIN)/python" -m suites.fuzz.api $(ARGS)

lint: .venv/has-test .venv/has-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports"
	"$(BIN)/mypy"
	"$(BIN)/python" -m tmaster.config.manual --check docs/configuration.md
	test "$$(grep -m1 '^## ' CHANGELOG.md)" = "$$("$(BIN)/tmaster" --version | sed 's/tmaster/##/')"

docs: .venv/has-all
	"$(BIN)/python" -m tmaster.config.manual docs/configuration.md

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tmaster needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | .venv/bin/pip
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
