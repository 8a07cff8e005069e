name: Gate

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 3 * * 1"
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    name: Kubernetes ${{ matrix.kubernetes }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.30", "1.34"]
    env:
      RAMPMETER_KUBERNETES: ${{ matrix.kubernetes }}
      # The slow tests run once a week, and before a release.
      FULL: ${{ (github.event_name == 'schedule' || github.ref_type == 'tag') && '--full' || '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds an earlier commit.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Run the gate as root, which the embedded cluster needs
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run ${FULL:+"$FULL"}

  # The embedded cluster is older than 1.36, from which every user gets the v1 admission policy.
  kind:
    name: The newest Kubernetes, on kind
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker buildx build --file Containerfile --load --tag rampmeter.test/rampmeter:kind .
      - run: go install sigs.k8s.io/kind@latest
      - run: PATH="$(go env GOPATH)/bin:$PATH" .ci/kind

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo install --locked cargo-deny --version 0.19.0
      - run: cargo deny --locked check advisories

  macos:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target x86_64-apple-darwin
      - run: cargo build --locked --release -p rampmeter --target aarch64-apple-darwin --target x86_64-apple-darwin
      - run: target/aarch64-apple-darwin/release/rampmeter plan -f examples/morning.yaml
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/*-apple-darwin/release/rampmeter
          if-no-files-found: error
          retention-days: 7
