# The image that packaging/helm/chainring runs: docker build -t chainring:0.1.0 .
FROM debian:12 AS build
COPY . /src
RUN /src/dev package

FROM debian:12-slim
COPY --from=build /src/build/release/chainring_*.deb /tmp/
# The chart's drain reads the cluster's status with jq.
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/chainring_*.deb ca-certificates jq \
       ibverbs-providers librdmacm1 \
    && rm -rf /tmp/chainring_*.deb /var/lib/apt/lists/*
USER 10001:10001
ENTRYPOINT ["chainring"]
