# NVIDIA's Triton server with the ensemble, and the training worker. Build it from the repository's root.
FROM nvcr.io/nvidia/tritonserver:26.12-py3
# Triton kernels compile their launchers when they first run. Ubuntu keeps only each package's
# newest version, so a pin would stop the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data strokewise \
    && python3 -m venv /opt/venv
# The server's Python backend takes its packages from the first python3 on PATH.
ENV PATH=/opt/venv/bin:$PATH
COPY deploy/constraints.txt /
RUN pip install --no-cache-dir --constraint /constraints.txt torch torchvision
RUN --mount=target=/source,readwrite \
    pip install --no-cache-dir --constraint /constraints.txt "/source[training,gpu,pictures,postgres,triton-client]"
# Pods reach no network, so the image holds the picture model's backbone, at the revision that the
# model's file pins. To serve a model with another backbone, name its file here.
ARG PICTURE_MODEL=shipped
ENV HF_HOME=/opt/hub
RUN --mount=target=/source \
    env --chdir=/source python3 -P -m strokewise.models.hub "$PICTURE_MODEL" && chmod -R a+rX /opt/hub
ENV HF_HUB_OFFLINE=1 \
    STROKEWISE_PRELOAD_PICTURES=1 \
    STROKEWISE_TRITONSERVER=/opt/tritonserver/bin/tritonserver \
    STROKEWISE_DATA_DIR=/data/store \
    STROKEWISE_CACHE=/data/cache \
    TRITON_CACHE_DIR=/data/kernels
USER 10001
WORKDIR /data
EXPOSE 8001
# It refuses to start without a token.
CMD ["python3", "-P", "-m", "strokewise.services.triton_server", "--host", "0.0.0.0"]
