# Each target first installs what it needs, where that is missing. scripts/setup.sh has the recipes.

export PATH := $(CURDIR)/target/tools/bin:$(CURDIR)/target/tools/venv/bin:$(PATH)
# The tests and scripts look in target/.
unexport CARGO_TARGET_DIR
.NOTPARALLEL:

SETUP := scripts/setup.sh
# What the end-to-end tests run, besides wisk.
TEST_TOOLS := postgres haproxy pgbouncer openssl curl git chromium tests/web/package.json
TEST_TOOLS += psql-16-or-later minio java tests/data/requirements.txt

# Cargo picks a dependency's features from the packages and targets selected, and compiles it again
# for each new choice. So every host command selects the whole workspace, in the release profile.
HOST := --release --locked --workspace
GUEST := --release --locked --target wasm32-wasip1
GUEST_WORKSPACES := plugins tests/guests bench/everyday

.PHONY: build host plugins modules demo setup test test-unit test-e2e test-guests test-deploy
.PHONY: lint lint-rust lint-shell lint-js fmt clean test-firefox test-install test-api test-crates fuzz
.PHONY: bench test-bench lint-python chaos

# Leaves target/release/wisk and target/wasm32-wasip1/release/PLUGIN.wasm.
build: host plugins

# --examples brings in the features that tests' dependencies ask for, so that tests reuse this build.
host:
	@$(SETUP) rust
	cargo build $(HOST) --bins --examples

plugins:
	@$(SETUP) rust wasi
	cd plugins && cargo build $(GUEST)

# The plugins and the tests' guests.
modules: plugins
	cd tests/guests && cargo build $(GUEST)

demo:
	@$(SETUP) rust wasi postgres haproxy curl
	@$(MAKE) --no-print-directory build
	@scripts/demo.sh

setup:
	@$(SETUP) rust rustfmt clippy wasi shellcheck $(TEST_TOOLS)

# All that CI runs.
test: setup lint test-bench test-unit test-e2e test-guests demo

# Every test that needs no server. For some of them: make test-unit ONLY=scheduler
UNIT := $(HOST) --config tests/unit-profile.toml --no-fail-fast
test-unit:
	@$(SETUP) rust
	cargo test $(UNIT) --lib --bins --test operators --test seeded -- $(ONLY)
	cargo test $(UNIT) --doc -- $(ONLY)

# For some of them: make test-e2e ONLY=launcher
test-e2e: setup host modules
	cargo test $(HOST) --test e2e -- $(ONLY)

# A plugin's own tests run natively, as a user's do.
test-guests: setup host
	cd plugins && cargo test --locked

# On real YARN, HDFS, Nomad, Airflow and a Kubernetes API server. They are large and slow, so CI leaves this out.
# With ONLY=NAME it installs just DEPLOY_TOOLS.NAME, if there is such a list.
DEPLOY_TOOLS.airflow := airflow
DEPLOY_TOOLS.buckets := fake-gcs-server tests/deploy/azurite/package.json
DEPLOY_TOOLS.data_plane := haproxy
DEPLOY_TOOLS.kubernetes := etcd kube-apiserver kubectl
DEPLOY_TOOLS.compose := docker-compose
DEPLOY_TOOLS.nightly_guide := postgres haproxy openssl
DEPLOY_TOOLS.nomad := nomad
DEPLOY_TOOLS.repository := git
DEPLOY_TOOLS.hdfs := hadoop ip
DEPLOY_TOOLS.yarn := hadoop ip kerberos
ALL_DEPLOY_TOOLS = $(foreach list,$(filter DEPLOY_TOOLS.%,$(.VARIABLES)),$($(list)))
test-deploy: setup host modules
	@$(SETUP) $(or $(DEPLOY_TOOLS.$(ONLY)),$(ALL_DEPLOY_TOOLS))
	cargo test $(HOST) --test deploy -- --test-threads 1 $(ONLY)

# Outside CI: the web page's main paths in Firefox.
test-firefox: setup host modules
	@$(SETUP) firefox
	WEB_TEST_BROWSER=firefox cargo test $(HOST) --test e2e -- web::the_main_paths

# Outside CI, since it compiles wisk twice more.
test-install:
	@$(SETUP) rust wasi postgres haproxy curl
	scripts/test-install.sh

# Outside CI: the popular crates that docs/crates.md lists.
test-crates: host
	@$(SETUP) wasi
	scripts/test-crates.sh

# Outside CI: requests generated from /openapi.json must get no 5xx and no answer outside the spec.
test-api: build
	@$(SETUP) postgres haproxy tests/api/requirements.txt
	scripts/test-api.sh

# Outside CI. For a part of it: make bench BENCH='--measures speed --scale 0.1'
bench: host modules
	@$(SETUP) postgres haproxy java time wrk bench/requirements.txt bench/spark/requirements.txt
	cd plugins && cargo build --release --locked $(addprefix --bin ,wordcount sort pagerank kmeans join)
	cd bench/everyday && cargo build $(GUEST)
	python -m bench $(BENCH)

test-bench:
	@$(SETUP) bench/requirements.txt
	python -m unittest discover --start-directory bench --top-level-directory .

# Random faults, network partitions and reaction times; docs/guarantees.md has the figures.
# It takes minutes and needs root, so CI leaves it out.
chaos: setup host modules
	@$(SETUP) ip
	cargo test $(HOST) --test chaos -- --test-threads 1 --nocapture $(ONLY)

# Outside CI: the properties of tests/properties, under libFuzzer. They are safe Rust, so it needs
# no sanitizer and no nightly.
FUZZ_SECS := 120
FUZZ_TARGETS := abi attached plans readers splits paths
fuzz:
	@$(SETUP) rust c++
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/fuzz/instrument.sh \
	  cargo build $(HOST) --examples --features wisk-fuzz/libfuzzer $(addprefix --bin fuzz-,$(FUZZ_TARGETS))
	for target in $(FUZZ_TARGETS); do \
	  mkdir -p fuzz/corpus/$$target fuzz/artifacts/$$target; \
	  target/release/fuzz-$$target fuzz/corpus/$$target -artifact_prefix=fuzz/artifacts/$$target/ \
	    -max_total_time=$(FUZZ_SECS) -timeout=60 -rss_limit_mb=1024 -len_control=0 -max_len=2000 -close_fd_mask=2 || exit; \
	done

# Each language has a lint-LANGUAGE target, named here.
lint: lint-python lint-shell lint-js lint-rust

lint-rust:
	@$(SETUP) rust rustfmt clippy wasi
	for folder in . $(GUEST_WORKSPACES); do (cd $$folder && cargo fmt --all --check) || exit; done
	rustfmt --edition 2024 --check scripts/wasi-target/*.rs runtime/cli/template*/src/*.rs bench/edit/*.rs tests/crates/src/*.rs
	cargo clippy $(HOST) --all-targets -- -D warnings
	cargo clippy $(HOST) --test deploy --test chaos -- -D warnings
	cargo clippy $(GUEST) --package wisk-sdk -- -D warnings
	for folder in $(GUEST_WORKSPACES); do (cd $$folder && cargo clippy $(GUEST) --all-targets -- -D warnings) || exit; done

lint-shell:
	@$(SETUP) shellcheck
	find . \( -name target -o -name node_modules \) -prune -o -name '*.sh' -print | xargs shellcheck -x .ci/run

lint-python:
	@$(SETUP) bench/requirements.txt tests/data/requirements.txt
	ruff format --check bench tests/data tests/deploy/airflow
	ruff check bench tests/data tests/deploy/airflow
	mypy --config-file bench/pyproject.toml bench
	mypy --config-file tests/data/pyproject.toml tests/data
	mypy --config-file tests/deploy/airflow/pyproject.toml tests/deploy/airflow

lint-js:
	@$(SETUP) tests/web/package.json
	tests/web/node_modules/.bin/tsc --project tests/web
	tests/web/node_modules/.bin/eslint --max-warnings 0 --config tests/web/eslint.config.js runtime/service/src/web tests/web

fmt:
	for folder in . $(GUEST_WORKSPACES); do (cd $$folder && cargo fmt --all) || exit; done

clean:
	rm -rf target
