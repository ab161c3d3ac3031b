# `make test` runs everything. See docs/testing.md.

SOURCES := server/tests/peers
BUILT := target/peers
VENV := $(BUILT)/python
NODE := $(BUILT)/node
PAGE := server/src/http/page/assets
QUICK_JVM := -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
# Left out: two warnings about the clients' jars and not about our code.
JAVAC := javac $(addprefix -J,$(QUICK_JVM)) -encoding UTF-8 -proc:none -Xlint:all,-path,-classfile -Werror

# As the package is built. Lints and tests have the same features, so nothing is compiled twice.
WORKSPACE := --workspace --features hwloc

# Shell scripts have no suffix, so they are found by their first line.
SCRIPTS = $(shell find . \( -name .git -o -name target -o -path ./fuzz/corpus -o -path ./store \) -prune -o -type f -print0 \
	| xargs -0 awk 'FNR == 1 && /^.!.*[ \/](ba)?sh( |$$)/ { print FILENAME } { nextfile }')

.PHONY: deb failovers faults fuzz reference mutations simulate simulate-failovers suites test test-install test-stock lint lint-peers lint-rust peers tools
.PHONY: doctests other-checks test-programs
.DELETE_ON_ERROR:

# Fetching the peers and most tests wait more than they compute. So the compiler runs beside the downloads, and
# the other checks take the CPU that the suites leave.
test: tools
	$(MAKE) --jobs=2 --output-sync test-programs peers
	$(MAKE) --jobs=2 --keep-going --output-sync --assume-old=test-programs suites other-checks

test-programs:
	mkdir -p target
	MAKEFLAGS= cargo test $(WORKSPACE) --no-run --message-format json-render-diagnostics >target/test-programs.json

suites: test-programs
	MAKEFLAGS= ULLAGE_TEST_ALL=1 server/tests/run-suites target/test-programs.json

other-checks:
	MAKEFLAGS= nice -n 19 $(MAKE) --keep-going lint doctests mutations

doctests:
	cargo test $(WORKSPACE) --doc

# Checks that the simulation fails without each of the engine's safeguards. See docs/testing.md.
mutations:
	engine/tests/simulation/mutations $(WORKSPACE)

test-stock: peers
	CI=1 ULLAGE_TEST_ALL=1 ULLAGE_TEST_STOCK=1 cargo test -p ullage-server --test clients
	CI=1 ULLAGE_TEST_ALL=1 ULLAGE_TEST_STOCK=1 cargo test -p ullage-server --test operations rocketmq_prints_the_same

# See docs/install.md.
deb:
	@packaging/build-deb

test-install: tools
	packaging/test-install

# These three take ULLAGE=FILE, a static binary, in place of building one. See docs/containers.md.
TRIALS := packaging/trials
STATIC = $(or $(abspath $(ULLAGE)),$$(packaging/build-static))
.PHONY: image test-chart test-containers test-dashboard test-systemd
image:
	@packaging/build-image $(ULLAGE)

test-containers test-chart: test-%:
	$(TRIALS)/install-tools $*
	ullage="$(STATIC)" && $(TRIALS)/run $* "$$ullage"

# make test-systemd [DEB=FILE] [OLD_DEB=FILE]. The old package is that of the last release.
LAST_RELEASE := bd4b6cc
OLD_DEB := target/systemd/$(LAST_RELEASE).deb
test-systemd: $(OLD_DEB) target/systemd/root.tar | tools
	$(TRIALS)/install-tools systemd
	deb="$(or $(abspath $(DEB)),$$(packaging/build-deb))" && \
		$(TRIALS)/run systemd "$(abspath target/systemd/root.tar)" "$(abspath $(OLD_DEB))" "$$deb"

target/systemd/%.deb: | tools
	$(TRIALS)/build-old-deb $* $@

# It is this host's release, whose libraries the packages need.
target/systemd/root.tar:
	$(TRIALS)/install-tools systemd
	mkdir -p $(@D)
	. /etc/os-release && mmdebstrap --quiet --variant=minbase --include=systemd-sysv,dbus,procps,libhwloc15 \
		"$$VERSION_CODENAME" $@

test-dashboard: tools
	CI=1 ULLAGE_TEST_ALL=1 cargo test $(WORKSPACE) --test operations dashboard::

# make faults [KILLS=200] [SEED=1] [ULLAGE=FILE]. See docs/testing.md.
KILLS := 200
faults:
	ULLAGE_FAULTS_KILLS="$(KILLS)" ULLAGE_FAULTS_SEED="$(SEED)" ULLAGE_FAULTS_BINARY="$(abspath $(ULLAGE))" \
		cargo test -p ullage-server --test faults mixed_traffic -- --nocapture

# make failovers [FAILOVERS=100] [SEED=1] [ULLAGE=FILE], for each of two kinds of cluster. See docs/testing.md.
FAILOVERS := 100
failovers: peers
	CI=1 ULLAGE_TEST_ALL=1 ULLAGE_FAULTS_FAILOVERS="$(FAILOVERS)" ULLAGE_FAULTS_SEED="$(SEED)" \
		ULLAGE_FAULTS_BINARY="$(abspath $(ULLAGE))" cargo test $(WORKSPACE) --test faults failovers -- --nocapture

# Rewrites docs/reference from the code.
reference:
	ULLAGE_WRITE_REFERENCE=1 cargo test $(WORKSPACE) --lib --bins the_reference_of

fuzz:
	fuzz/run 600

# Runs until it is stopped, from a seed taken from the clock. See docs/testing.md.
SEEDS ?= $(shell date +%s)000..
simulate:
	SEEDS=$(SEEDS) cargo test --profile simulate -p ullage-engine --test simulation -- --nocapture every_promise_holds

# The same for two or three replicas.
simulate-failovers:
	SEEDS=$(SEEDS) cargo test --profile simulate -p ullage-engine --test simulation -- --nocapture failovers_lose_nothing

lint: lint-rust lint-peers

lint-rust: tools
	cargo fmt --all --check
	cd fuzz && cargo fmt --check
	cargo clippy $(WORKSPACE) --all-targets -- -D warnings
	@# Clippy needs no libFuzzer, so none is built.
	cd fuzz && cargo clippy --no-default-features --target-dir ../target -- -D warnings

lint-peers: peers
	java $(QUICK_JVM) -cp "$$($(SOURCES)/jars checkstyle)/*" com.puppycrawl.tools.checkstyle.Main \
		-c $(SOURCES)/java/checkstyle.xml $(SOURCES)/java
	cd $(SOURCES)/go && ! gofmt -d . | grep . && go vet ./...
	$(VENV)/bin/ruff check --no-cache $(SOURCES)/python
	$(VENV)/bin/ruff format --no-cache --diff $(SOURCES)/python
	$(VENV)/bin/mypy --config-file $(SOURCES)/python/pyproject.toml --cache-dir $(BUILT)/mypy $(SOURCES)/python
	$(VENV)/bin/ruff check --no-cache $(TRIALS)
	$(VENV)/bin/ruff format --no-cache --diff $(TRIALS)
	$(VENV)/bin/mypy --strict --cache-dir $(BUILT)/mypy $(TRIALS)
	cd $(SOURCES)/node && "$(CURDIR)/$(NODE)/node_modules/.bin/biome" ci --error-on-warnings
	cd $(PAGE) && "$(CURDIR)/$(NODE)/node_modules/.bin/biome" ci --error-on-warnings
	$(NODE)/node_modules/.bin/tsc --project $(PAGE)
	shellcheck $(SCRIPTS)

JARS := $(patsubst %,$(BUILT)/%.jar,java4 java5 spring grpc grpc50 grpc-spring)
peers: $(JARS) $(BUILT)/go $(VENV)/installed $(BUILT)/python-grpc/installed $(NODE)/main.js | tools
	$(SOURCES)/stock fetch

tools:
	@$(SOURCES)/install-tools

# $(call compile,SET OF JARS,SOURCES)
define compile
rm -rf $@.classes
jars=$$($(SOURCES)/jars $(1)) && $(JAVAC) -cp "$$jars/*" -d $@.classes $(addprefix $(SOURCES)/java/,$(2))
jar --create --file $@ -C $@.classes .
endef
JAVA_INPUTS := $(wildcard $(SOURCES)/java/*/peers/*.java) $(SOURCES)/pom.xml

# One tree of scenarios, compiled against each version of the client.
$(BUILT)/java%.jar: $(JAVA_INPUTS) | tools
	$(call compile,client$*,common/peers/*.java v$*/peers/*.java)

$(BUILT)/grpc.jar $(BUILT)/grpc50.jar: $(BUILT)/%.jar: $(JAVA_INPUTS) | tools
	$(call compile,$*,$(patsubst %,common/peers/%.java,Check Runner Scenario) sdk/peers/*.java $*/peers/*.java)

$(BUILT)/spring.jar $(BUILT)/grpc-spring.jar: $(BUILT)/%.jar: $(JAVA_INPUTS) | tools
	$(call compile,$*,common/peers/Check.java $*/peers/*.java)

$(BUILT)/go: $(wildcard $(SOURCES)/go/*) | tools
	cd $(SOURCES)/go && go build -buildvcs=false -o "$(CURDIR)/$@" .

$(VENV)/installed: $(SOURCES)/python/requirements.txt
$(BUILT)/python-grpc/installed: $(SOURCES)/python/grpc_sdk/requirements.txt
$(VENV)/installed $(BUILT)/python-grpc/installed: | tools
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --only-binary=:all: --requirement $^
	touch $@

$(NODE)/installed: $(addprefix $(SOURCES)/node/,package.json package-lock.json .npmrc) | tools
	mkdir -p $(NODE) && cp $^ $(NODE)
	cd $(NODE) && npm ci --silent
	touch $@

# The compiler finds the SDK only beside the sources, so those are copied. It also checks their types.
$(NODE)/main.js: $(wildcard $(SOURCES)/node/*.ts) $(SOURCES)/node/tsconfig.json $(NODE)/installed
	cp $(filter $(SOURCES)/%,$^) $(NODE)
	cd $(NODE) && node_modules/.bin/tsc --noEmitOnError
