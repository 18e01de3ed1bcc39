# docker build --tag probserve:local .
# docker build --tag probserve:local-gpu --target gpu .

# Any Linux image with glibc, Python 3.11 to 3.14, and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS builder
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/probserve
ENV PATH=/opt/probserve/bin:$PATH
WORKDIR /source
COPY pyproject.toml constraints.txt ./
COPY scripts/build_hook.py scripts/platforms.py scripts/
# An empty stand-in for the package, so that a change to the code does not install TensorFlow again.
RUN mkdir -p serve/probserve_server clients/python/probserve && touch README.md

# pip compiles byte code, which a read-only file system could not cache. The C++ headers are unused.
FROM builder AS cpu-dependencies
ARG EXTRAS=s3,traces
RUN pip install --constraint constraints.txt ".[${EXTRAS}]" \
    && pip uninstall --yes probserve \
    && rm -r /opt/probserve/lib/python3*/site-packages/tensorflow/include

FROM cpu-dependencies AS gpu-dependencies
COPY deploy/constraints-gpu.txt ./
RUN pip install --constraint constraints.txt --constraint constraints-gpu.txt ".[gpu]" \
    && pip uninstall --yes probserve

FROM builder AS package
COPY README.md ./
COPY clients/python/probserve clients/python/probserve
COPY serve serve
RUN pip install --no-deps --root /package . \
    && cp -r serve/probserve_server/demo /package/models \
    && chmod -R a+rX /package

FROM ${BASE} AS runtime
LABEL org.opencontainers.image.title=probserve \
      org.opencontainers.image.description="A gRPC and HTTP server for trained probabilistic models"
# /models holds the demo, until a repository is mounted over it.
ENV PATH=/opt/probserve/bin:$PATH PROBSERVE_HOST=0.0.0.0 PROBSERVE_MODELS=/models HOME=/tmp
USER 65532:65532
EXPOSE 50051 8000 9464
# Process 1 ignores a signal that it has no handler for. Every command has one for SIGINT.
STOPSIGNAL SIGINT
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "-c", \
    "import http.client, os; \
ops = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('PROBSERVE_OPS_PORT', 9464))); \
ops.request('GET', '/readyz'); exit(ops.getresponse().status != 200)"]
ENTRYPOINT ["probserve"]
# Not a variable: a command of the user's own, such as `serve --port 8000`, must open no other port.
CMD ["serve", "--http-port", "8000"]

# CUDA's libraries come from pip. The NVIDIA container runtime adds the driver's to the usual
# folders; GKE mounts them at /usr/local/nvidia. Without a GPU, the server refuses to start.
FROM runtime AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    PROBSERVE_DEVICE=gpu
COPY --from=gpu-dependencies /opt/probserve /opt/probserve
COPY --from=package /package /

# Last, so that it is the default.
FROM runtime AS cpu
COPY --from=cpu-dependencies /opt/probserve /opt/probserve
COPY --from=package /package /
