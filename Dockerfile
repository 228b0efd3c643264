FROM docker.io/library/rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /src
COPY . .
RUN cargo build --locked --release && scripts/image-root /image target/release/semel

# `--build-context build=FOLDER` takes FOLDER/image in place of the stage above.
FROM scratch
COPY --from=build /image /
LABEL org.opencontainers.image.title=Semel org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["semel"]
CMD ["--help"]
