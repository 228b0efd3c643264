# CONTRIBUTING.md says what each target is for. Each installs what it lacks.

export PATH := $(CURDIR)/.tools/bin:$(PATH)

# Most tests wait for leases, so run more of them than there are cores.
TEST_THREADS ?= 8
SERVICE_TESTS = cargo test --locked --test service -- --test-threads=$(TEST_THREADS)

# The demo and the clients' tests run target/debug/semel, unless SEMEL_BINARY names another.
BINARY = $(if $(SEMEL_BINARY),,build)

.PHONY: run build release test test-grpcurl test-faults demo test-callers test-envoy test-docs lint bench

run: build
	target/debug/semel serve --policy examples/policies/quickstart.toml

build:
	@scripts/need protoc
	cargo build --locked

release:
	@scripts/need protoc
	cargo build --locked --release

test:
	@scripts/need protoc etcd etcdctl faketime pg_config pgbouncer
	cargo test --locked -- --test-threads=$(TEST_THREADS) --skip grpcurl

test-grpcurl:
	@scripts/need protoc etcd pg_config grpcurl
	$(SERVICE_TESTS) grpcurl

# The burst needs both cores, so it runs alone.
test-faults:
	@scripts/need protoc etcd pg_config
	$(SERVICE_TESTS) --ignored --nocapture faults:: --skip figures:: --skip formats:: --skip burst:: \
		--skip history::long::
	$(SERVICE_TESTS) --ignored --nocapture faults::burst::

.PHONY: test-long-histories

OPERATIONS ?= 10000000
FAULTS ?= 1000
SITES ?= 3
# The harness is a debug build in which only the tests and the crates that carry their calls are
# optimised. `cargo test` cannot optimise the tests without the library, and `cargo rustc` can.
HARNESS_OPT_LEVEL ?= 2
HARNESS_CRATES = bytes h2 http hyper prost semel-client tokio tonic

test-long-histories: $(if $(SEMEL_TEST_BINARY),,release)
	@scripts/need protoc etcd pg_config jq
	harness=$$(cargo rustc --locked -p semel --test service --message-format json-render-diagnostics \
		$(HARNESS_CRATES:%=--config profile.dev.package.%.opt-level=$(HARNESS_OPT_LEVEL)) \
		-- -C opt-level=$(HARNESS_OPT_LEVEL) | jq -r 'select(.target.name == "service").executable // empty') && \
	SEMEL_TEST_BINARY=$(abspath $(or $(SEMEL_TEST_BINARY),target/release/semel)) SEMEL_TEST_SITES=$(SITES) \
		SEMEL_TEST_OPERATIONS=$(OPERATIONS) SEMEL_TEST_FAULTS=$(FAULTS) \
		"$$harness" --ignored --nocapture history::long::

.PHONY: test-postgres test-pgbouncer test-newest-postgres

# The tests of the PostgreSQL store alone. SEMEL_TEST_POSTGRES names another folder of its programs.
test-postgres:
	@scripts/need protoc faketime pg_config pgbouncer
	cargo test --locked --lib --test service -- --test-threads=$(TEST_THREADS) --skip grpcurl \
		::postgres ::pgbouncer

test-pgbouncer:
	SEMEL_TEST_PGBOUNCER=1 $(MAKE) test-postgres

# Not in .tools: under root the server runs as nobody, who may be unable to reach the checkout.
NEWEST_POSTGRES ?= /var/tmp/semel-newest-postgres

test-newest-postgres:
	micromamba create -y -q -p $(NEWEST_POSTGRES) -c conda-forge postgresql
	SEMEL_TEST_POSTGRES=$(NEWEST_POSTGRES)/bin $(MAKE) test-postgres

.PHONY: test-upgrade measure-faults fixtures

# RELEASE names the last release's program.
test-upgrade:
	@scripts/need protoc etcd faketime
	SEMEL_TEST_RELEASE=$(RELEASE) $(SERVICE_TESTS) --ignored upgrade::

measure-faults: release
	@scripts/need etcd pg_config faketime
	SEMEL_TEST_BINARY=$(CURDIR)/target/release/semel cargo test --locked --test service -- \
		--test-threads=1 --ignored --nocapture faults::figures::

fixtures:
	@scripts/need protoc etcd pg_config faketime
	$(SERVICE_TESTS) --ignored faults::formats::

demo: $(BINARY)
	@scripts/need curl
	scripts/demo

test-callers: $(BINARY)
	@scripts/need chromium
	scripts/test-callers

test-envoy: $(BINARY)
	scripts/test-envoy

test-docs: $(BINARY)
	@scripts/need curl jq grpcurl
	scripts/python -m pytest -p no:cacheprovider --quiet tests/docs

lint:
	@scripts/need protoc buf shellcheck
	cargo fmt --check --all
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --check --manifest-path bench/Cargo.toml
	cargo clippy --locked --manifest-path bench/Cargo.toml --target-dir target -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cp Cargo.lock fuzz/
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	buf lint
	shellcheck $$(git grep -lE '^#!.*(ba)?sh$$')

bench: release
	@scripts/need etcd redis-server pg_config
	cargo run --locked --release --manifest-path bench/Cargo.toml --target-dir target -- \
		--semel target/release/semel --out target/bench $(if $(RELEASE),--release $(RELEASE)) $(PARTS)

.PHONY: simulate fuzz model

SEEDS ?= 10000

simulate:
	@scripts/need protoc
	$(if $(SEED),SEMEL_SEED=$(SEED),SEMEL_SEEDS=$(SEEDS)) \
		cargo test --locked --profile simulation --lib -- --nocapture the_guarantees_hold

model:
	@scripts/need spin c++
	scripts/model

fuzz:
	@scripts/need protoc c++
	scripts/fuzz $(TARGETS)

.PHONY: node-client lint-node test-node

clients/node/node_modules/.package-lock.json: clients/node/package-lock.json
	@scripts/need npm
	cd clients/node && npm ci --ignore-scripts --no-audit --no-fund

node-client: clients/node/node_modules/.package-lock.json
	cd clients/node && npm run --silent build

lint-node: clients/node/node_modules/.package-lock.json
	cd clients/node && npm run --silent lint

# SEMEL_BINARY names a binary to test against in place of a debug build.
test-node: clients/node/node_modules/.package-lock.json $(if $(SEMEL_BINARY),,build)
	@scripts/need etcd
	scripts/test-node

.PHONY: go-tools go-stubs go-programs go-driver lint-go test-go

GO_MODULES = clients/go examples/go tests/go
# Everything, even a tool, is built with the race detector, so that no package is compiled twice.
WITH_RACE = GOFLAGS="$$(go env GOFLAGS) -race"

# tests/go/go.mod pins the tools. The stubs that are not committed are generated here.
go-tools: export GORACE = atexit_sleep_ms=0
go-tools:
	@scripts/need buf go
	$(WITH_RACE) GOBIN=$(CURDIR)/.tools/bin go -C tests/go install \
		google.golang.org/protobuf/cmd/protoc-gen-go google.golang.org/grpc/cmd/protoc-gen-go-grpc
	buf generate --clean -o examples/go
	buf generate tests/interceptors/proto --template tests/go/buf.gen.yaml -o tests/go

# Run this after any change in proto/.
go-stubs: go-tools
	rm -rf clients/go/v1
	cp -R examples/go/gen/semel/v1 clients/go/v1

# Builds the programs through which the shared suites drive Go.
go-programs: go-tools
	$(WITH_RACE) go -C tests/go build -o $(CURDIR)/target/go/ ./...

go-driver: go-programs
	mkdir -p target/drivers
	rm -f target/drivers/go
	printf '#!/bin/sh\nGORACE=halt_on_error=1 exec "%s"\n' "$(CURDIR)/target/go/driver" >target/drivers/go
	chmod +x target/drivers/go

lint-go: go-tools
	@diff -rq examples/go/gen/semel/v1 clients/go/v1 || { echo 'Run `make go-stubs`.'; false; }
	@scripts/need staticcheck
	! gofmt -d $(GO_MODULES) | grep .
	export $(WITH_RACE); for module in $(GO_MODULES); do \
		(cd $$module && go mod tidy -diff && go vet ./... && staticcheck ./...) || exit; done

# `lint-go` runs vet. With the flags of `go test`, vet would read every dependency again.
test-go: go-tools $(BINARY)
	@scripts/need etcd
	export $(WITH_RACE) SEMEL_BINARY=$(abspath $(or $(SEMEL_BINARY),target/debug/semel)); \
		for module in tests/go examples/go; do go -C $$module test -vet=off -count=1 -parallel=8 . || exit; done

.PHONY: java-programs java-driver lint-java test-java

JAVA_BUILT = tests/java/programs/target/built
JAVA_SOURCES := $(shell find clients/java tests/java proto tests/interceptors/proto \
	-name target -prune -o -type f ! -name '*.md' -print)

# This also installs the client in Maven's local repository, where the README's test finds it.
$(JAVA_BUILT): $(JAVA_SOURCES)
	@scripts/need javac mvn
	MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC $$MAVEN_OPTS" \
		mvn --batch-mode --quiet --file tests/java install
	touch $@

java-programs: $(JAVA_BUILT)

java-driver: java-programs
	mkdir -p target/drivers
	printf '#!/bin/sh\nexec "%s" semel.testing.Driver\n' '$(CURDIR)/scripts/java' >target/drivers/java
	chmod +x target/drivers/java

lint-java: java-programs
	scripts/lint-java

test-java: $(BINARY) java-programs
	@scripts/need buf
	scripts/java org.junit.platform.console.ConsoleLauncher execute --disable-banner --fail-if-no-tests \
		--scan-classpath tests/java/programs/target/test-classes

.PHONY: test-chart test-helm test-helm-upgrade package test-package

test-chart: $(BINARY) python-client
	@scripts/need helm promtool etcd
	scripts/pytest $(addprefix tests/helm/,test_chart.py test_backup.py test_rollouts.py test_metrics.py)

HELM_TESTS ?= tests/helm/test_default.py tests/helm/test_secured.py tests/helm/test_postgres.py

# Installs into kubectl's current context. HELM_VALUES names a values file with your image.
test-helm: python-client
	@scripts/need helm kubectl grpcurl openssl
	scripts/pytest -xvvs --tb=short --durations=8 $(HELM_TESTS)

# RELEASE names the last release's program, whose image the cluster needs too. .ci/helm loads both.
test-helm-upgrade: export RELEASE_PROGRAM = $(or $(RELEASE),$(error Set RELEASE to the release's program))
test-helm-upgrade: export RELEASE_SOURCE = $(CURDIR)/.tools/release
test-helm-upgrade: python-client
	@scripts/need helm kubectl
	rm -rf $(RELEASE_SOURCE) && mkdir -p $(RELEASE_SOURCE)
	git archive aa3f923 | tar -xC $(RELEASE_SOURCE)
	scripts/python -m pip install --quiet --no-deps --no-build-isolation \
		--target $(RELEASE_SOURCE)/site $(RELEASE_SOURCE)/clients/python
	scripts/pytest -xvvs --tb=short -o pythonpath=$(RELEASE_SOURCE)/site tests/helm/test_upgrade.py

package: $(if $(SEMEL_BINARY),,release)
	@scripts/need helm
	scripts/package

test-package: package
	@scripts/need protoc grpcurl
	scripts/test-package

.PHONY: python-client lint-python test-python test-http test-interop

python-client:
	rm -f dist/semel_client-*.whl
	scripts/python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist ./clients/python

lint-python: python-client
	scripts/python -m ruff check
	scripts/python -m ruff format --check
	scripts/python -m mypy

test-python: $(BINARY) python-client
	@scripts/need etcd pg_config redis-server
	scripts/pytest clients/python/tests examples/recipes

test-http: $(BINARY) python-client node-client go-programs java-programs
	scripts/test-http

.PHONY: test-clients rust-driver test-rust python-driver node-driver

# Python's and Java's clients have a blocking form too.
CLIENTS ?= rust python python-blocking node go java java-blocking
LANGUAGES = $(sort $(CLIENTS:-blocking=))
DRIVERS = $(LANGUAGES:%=%-driver)

# The cases mostly wait, so the clients run side by side. CASES is passed to pytest.
test-clients: $(BINARY) python-client $(DRIVERS)
	@scripts/need etcd
	$(MAKE) --jobs --keep-going --output-sync --no-print-directory $(CLIENTS:%=cases-of-%)

cases-of-%:
	scripts/pytest tests/clients --client=$* $(CASES)

test-interop: $(BINARY) python-client $(DRIVERS)
	@scripts/need etcd
	LANGUAGES="$(LANGUAGES)" scripts/pytest -o pythonpath=$(CURDIR)/tests/clients tests/interop

# After `make test` this builds nothing, whereas `cargo build` would use other features.
rust-driver:
	@scripts/need protoc
	cargo test --locked --no-run
	mkdir -p target/drivers
	protoc -I tests/interceptors/proto --include_imports -o target/drivers/payments.bin payments.proto

# It builds the client's dependencies again, with only the features that a user gets.
test-rust: $(BINARY)
	scripts/test-rust

python-driver: python-client

node-driver: node-client
	cd tests/clients/drivers/node && npm ci --silent --ignore-scripts --no-audit --no-fund

.PHONY: test-interceptors

test-interceptors: $(BINARY) rust-driver python-client go-programs java-programs clients/node/node_modules/.package-lock.json
	scripts/pytest tests/interceptors

.PHONY: test-receipts measure-receipts

test-receipts: $(BINARY) python-client node-client go-programs java-programs
	@scripts/need etcd pg_config
	scripts/test-receipts

measure-receipts: $(if $(SEMEL_BINARY),,release) python-client node-client go-programs java-programs
	@scripts/need etcd pg_config
	SEMEL_BINARY=$(or $(SEMEL_BINARY),$(CURDIR)/target/release/semel) \
		scripts/test-receipts -s -o python_files=measure.py
