# For a machine that can pull images; deploy/image.sh needs no registry.
#   docker build -f deploy/Dockerfile --build-arg VERSION=$(deploy/version.sh) -t muster .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN VERSION=$VERSION deploy/build.sh /out/muster && mkdir /out/data

# deploy/image.sh reads this file from the next line on.
FROM scratch
COPY --from=build /out/muster /muster
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# The health check finds the API through /data, or through /dev/shm if a flag moves the data folder.
ENV MUSTER_DATA_DIR=/data MUSTER_RUNTIME_DIR=/dev/shm MUSTER_REPORT_STATE=true
VOLUME /data
EXPOSE 4001/udp 4001/tcp 4080/tcp
# It must not wait for peers: Swarm puts a task in DNS only once it is healthy.
HEALTHCHECK --interval=2s --timeout=4s --start-period=30s --retries=5 CMD ["/muster", "healthcheck"]
ENTRYPOINT ["/muster"]
CMD ["run"]
