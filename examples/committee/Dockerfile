# The coordinator's and the workers' image. Build it at the root of the checkout:
#   docker build -f examples/committee/Dockerfile --tag committee .
ARG PYTHON_IMAGE=python:3-slim
ARG MUSTER_IMAGE=muster:latest

FROM ${MUSTER_IMAGE} AS muster

FROM ${PYTHON_IMAGE}
# The coordinator signs a ban with the command.
COPY --from=muster /muster /usr/local/bin/muster
COPY clients/python/muster /app/muster
COPY examples/committee/coordinator.py examples/committee/worker.py /app/
USER 65532:65532
ENTRYPOINT ["python3", "-u"]
