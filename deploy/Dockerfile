# From the repository's root:
#   docker build -f deploy/Dockerfile -t fulmar .
#   docker run -p 443:8443 -p 443:8443/udp -v /etc/fulmar:/etc/fulmar:ro --stop-timeout 630 fulmar
# with listen = "0.0.0.0:8443" and alt_svc_port = 443 in /etc/fulmar/edge.toml.

FROM rust:1.93-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked -p fulmar-cli

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/fulmar /usr/local/bin/fulmar
USER 65532:65532
EXPOSE 8443/tcp 8443/udp
ENTRYPOINT ["fulmar"]
CMD ["edge", "--config", "/etc/fulmar/edge.toml"]
