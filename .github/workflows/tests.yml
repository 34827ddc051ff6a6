name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup default stable && rustup update stable && rustup component add clippy rustfmt
      - run: python3 -m venv target/venv && target/venv/bin/pip install --requirement requirements-dev.txt
      - run: make lint PYTHON=target/venv/bin/python

  # Every crate. The tests that need a P4 toolchain say SKIPPED here.
  crates:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup default stable && rustup update stable
      - run: sudo apt-get update && sudo apt-get install --yes ethtool graphviz groff
      # The tests make network namespaces, which Ubuntu otherwise allows only to root.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
        env:
          P4CEP_REQUIRE_TOOLCHAIN: system

  bmv2:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: make test-docker
