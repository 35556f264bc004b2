# The gateway and the migrations, without torch or CUDA. Build it from the repository's root.
FROM python:3.14.8-slim-trixie AS build
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY deploy/constraints.txt /
COPY . /source
# Add `pictures` or `training` for a gateway that does that work itself.
ARG EXTRAS=postgres,imaging,parquet,triton-client
RUN pip install --no-cache-dir --constraint /constraints.txt "/source[$EXTRAS]"

FROM python:3.14.8-slim-trixie
RUN useradd --uid 10001 --create-home --home-dir /data strokewise
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    STROKEWISE_DATA_DIR=/data/store \
    STROKEWISE_CACHE=/data/cache
USER 10001
WORKDIR /data
EXPOSE 50051 8080
ENTRYPOINT ["strokewise"]
# It refuses to start without a token and TLS.
CMD ["serve", "--host", "0.0.0.0"]
