# The published p4c and BMv2, with Rust and what else the tests need. The source is mounted at /p4cep.
FROM rust:1 AS rust

FROM p4lang/p4c:latest
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    build-essential ca-certificates curl ethtool iproute2 mininet python3
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH \
    CARGO_TARGET_DIR=/target P4CEP_REQUIRE_TOOLCHAIN=bmv2,mininet,system
WORKDIR /p4cep
CMD ["cargo", "test", "--release", "--locked", "-p", "p4cep-controlplane", "-p", "p4cep-bmv2-tests"]
