# From the checkout's root: docker build -f deploy/Dockerfile -t wisk:0.2.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN CARGO_INCREMENTAL=0 cargo build --release --locked --package wisk

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/wisk wisk \
    && install -d -o wisk -g wisk /data
COPY --from=build /src/target/release/wisk /usr/local/bin/wisk
USER 10001
WORKDIR /var/lib/wisk
ENV WISK_DATA=/data WISK_LISTEN=0.0.0.0:8080 WISK_INTERNAL_LISTEN=0.0.0.0:8081
EXPOSE 8080 8081
ENTRYPOINT ["wisk"]
CMD ["worker"]
