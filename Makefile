# Run these as an ordinary user or as root. sudo is used only to install packages and to run the lab.

TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/slipway/bin
BIN := $(abspath $(or $(CARGO_TARGET_DIR),target))/debug
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
SCRIPTS := .ci/run scripts/* tests/lab/lab tests/lab/boot tests/lab/demo tests/lab/deploy tests/lab/driver tests/lab/libvirtd tests/lab/upstream tests/lab/addon-sites tests/lab/*.sh tests/bench/*by-hand \
  $(shell find messages/src -name '*.sh')
export PATH := $(TOOLS):$(PATH)

.PHONY: build demo demo-down test test-long test-long-system test-long-planner lint bench packages

build:
	cargo build --locked --workspace

demo:
	scripts/install-tools nats lab
	$(MAKE) --no-print-directory build
	$(SUDO) tests/lab/demo $(BIN) $(TOOLS)/nats

demo-down:
	$(SUDO) env SLIPWAY_LAB=demo tests/lab/lab down

test:
	@scripts/test

# The halves share nothing, so `make -j2 test-long` runs them side by side.
test-long: test-long-system test-long-planner

test-long-system:
	scripts/install-tools vm libvirt promtool cloud-init browser clouds s3 static arm64
	scripts/released
	@scripts/test --ignored --skip simulation::

test-long-planner:
	nice scripts/simulate

bench:
	scripts/install-tools nats lab peers
	cargo build --locked --release --workspace --bins --examples
	$(SUDO) python3 tests/bench/run.py $(dir $(BIN))release $(TOOLS) $(ONLY)

packages:
	scripts/packages

lint:
	scripts/install-tools lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck -x $(SCRIPTS)
	ruff check tests
	mypy --strict tests/lab tests/bench tests/clouds
