# docker buildx build --file Containerfile --platform linux/amd64,linux/arm64 --tag REPOSITORY:TAG --push .
#
# The compiler runs on the builder's own architecture, so nothing is emulated.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN set -eu; \
    case "$TARGETARCH" in \
      amd64) machine=x86_64 ;; \
      arm64) machine=aarch64 ;; \
      *) echo "rampmeter is built for amd64 and arm64, not for '$TARGETARCH'" >&2; exit 1 ;; \
    esac; \
    target="$machine-unknown-linux-gnu"; \
    if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
      apt-get update; \
      apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH" "libc6-dev-$TARGETARCH-cross"; \
      rustup target add "$target"; \
    fi; \
    RUSTFLAGS="-C target-feature=+crt-static -C linker=$machine-linux-gnu-gcc" \
      cargo build --locked --release --target "$target" -p rampmeter; \
    cp "target/$target/release/rampmeter" /rampmeter

FROM scratch
COPY --from=build /rampmeter /rampmeter
USER 65532
ENTRYPOINT ["/rampmeter"]
