# Builds every wheel and the sdist, runs the Python suite on each, and runs the Rust tests and the
# linters. It publishes nothing.
name: Wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  wheel:
    name: ${{ matrix.runner }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        # The first gives the wheel for every Python with a GIL.
        python: ["3.11", "3.14t"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          # On Linux this builds in that container. Other systems ignore it.
          manylinux: "2_28"
          args: >-
            --release --locked --out dist
            ${{ endsWith(matrix.python, 't') && format('--interpreter python{0}', matrix.python) || '' }}
      - name: Install the wheel
        run: |
          python -m pip install "pip>=25.1"
          python -m pip install --group suite dist/*.whl
      - name: Audit the wheel
        if: runner.os == 'Linux'
        run: pipx run auditwheel show dist/*.whl
      - name: Run the command and the tests
        env:
          # The mock CUDA driver is built for Linux alone.
          CUDA: ${{ runner.os != 'Linux' && '--ignore=tests/cuda' || '' }}
        run: |
          strideview info
          python -m pytest --numprocesses auto --ignore=tests/interop ${CUDA:+"$CUDA"}
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build and install the sdist
        run: |
          rustup update stable
          python -m pip install --group suite dist/*.tar.gz
      - name: Run the command and the tests
        run: |
          strideview info
          python -m pytest --numprocesses auto --ignore=tests/interop
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist

  rust:
    name: Rust tests and linters
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the oldest compiler that is supported
        run: |
          rustup toolchain install 1.94 --profile minimal --component clippy,rustfmt
          rustup default 1.94
      - run: make test-rust lint
