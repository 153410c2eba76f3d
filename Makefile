# Each target sets up what it needs in .venv. Only Rust, Python 3.11 or later and make come first.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: build test test-rust test-folder test-interop test-cuda lint docs ptx demo soak fuzz bench bench-cuda bench-rust

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"

# One stamp for each dependency group of pyproject.toml.
.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@

build: .venv/test.installed
	. $(BIN)/activate && maturin develop --release --locked

test-rust:
	cargo test --locked --all-features -p strideview -p strideview-model

test: build test-rust
	$(PYTEST) --ignore tests/interop

# Shared memory in a folder, as containers have it.
test-folder: build
	STRIDEVIEW_SHARED_DIR=set $(PYTEST) $(patsubst %,tests/test_%.py,arenas items names processes streams)

# Against the real PyTorch, JAX, PyAV, Dask, Ray and others: several GB.
test-interop: build .venv/interop.installed
	$(PYTEST) tests/interop

# On a machine with a GPU. Elsewhere, make test runs the same tests on a mock driver.
test-cuda: build .venv/cuda.installed
	PYTHON=$(BIN)/python .ci/gpu

ptx: .venv/ptx.installed
	$(BIN)/python rust/core/src/raw/cuda/compile.py

lint: build .venv/lint.installed .venv/ptx.installed
	$(BIN)/python rust/core/src/raw/cuda/compile.py --check
	$(BIN)/python rust/core/src/dtype/decode/books.py --check
	cargo fmt --all --check
	. $(BIN)/activate && cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest strideview --mypy-config-file pyproject.toml \
		--allowlist tests/stubtest-allowlist.txt

# Open target/site/index.html.
docs: build .venv/docs.installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# make demo PHOTO=yours.jpg
demo: build .venv/demo.installed
	$(BIN)/python docs/examples/photo.py $(if $(PHOTO),"$(PHOTO)")

soak: build
	STRIDEVIEW_TEST_OPERATIONS=1000000 $(BIN)/pytest tests/test_stateful.py

# It needs `cargo install cargo-fuzz`. The variable lets a stable compiler use the sanitizer.
fuzz:
	for target in files weights axes layouts; do \
		RUSTC_BOOTSTRAP=1 CARGO_PROFILE_RELEASE_LTO=off cargo fuzz run --fuzz-dir rust/fuzz -a \
			$$target -- -max_total_time=60 -max_len=200 || exit; \
	done

# Peers that are installed in .venv take part; make test-interop installs most.
bench: build .venv/demo.installed .venv/peers.installed
	$(BIN)/python benches/copies.py --chart docs/pictures/copies.svg
	$(BIN)/python benches/copies.py --cold
	$(BIN)/python benches/cliffs.py --chart docs/pictures/cliffs.svg
	$(BIN)/python benches/conversions.py
	$(BIN)/python benches/batches.py
	$(BIN)/python benches/frames.py
	$(BIN)/python benches/streams.py
	$(BIN)/python benches/checkpoints.py
	$(BIN)/python benches/calls.py
	$(BIN)/python benches/everyday.py
	$(BIN)/python benches/growth.py
	$(BIN)/python benches/sweep.py

bench-cuda: build .venv/cuda.installed
	$(BIN)/python benches/gpu.py

bench-rust:
	cargo bench --locked -p strideview-benches
