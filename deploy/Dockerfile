# From the repository's root: docker build -f deploy/Dockerfile -t floodwall .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p floodwall

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/floodwall /usr/local/bin/
RUN install -d -o 65532 -g 65532 -m 0700 /data
USER 65532:65532
VOLUME /data
ENV FLOODWALL_LISTEN=0.0.0.0:7420 FLOODWALL_DATA_DIR=/data
EXPOSE 7420
# It starts once it is given FLOODWALL_TLS_CERT and FLOODWALL_TLS_KEY, or FLOODWALL_ALLOW_PLAIN_TEXT=true.
ENTRYPOINT ["floodwall"]
CMD ["serve"]
