# One image for every part of the platform. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t dataset-platform .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml README.md ./
COPY dataset_platform dataset_platform
RUN UV_PROJECT_ENVIRONMENT=/opt/dsp uv sync --no-cache --no-dev --no-editable --extra deploy --extra oracle --extra sqlserver

FROM python:3.11-slim-bookworm
# SQL Server's driver loads the two libraries.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gpg gpg-agent libltdl7 libgssapi-krb5-2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 dsp \
    && install -d -m 1777 /opt/dagster \
    && install -d /project
COPY --from=build /opt/dsp /opt/dsp
COPY deploy/dagster.yaml deploy/workspace.yaml /opt/dagster/
ENV PATH=/opt/dsp/bin:$PATH \
    HOME=/tmp \
    USER=dsp \
    DAGSTER_HOME=/opt/dagster \
    DAGSTER_DISABLE_TELEMETRY=1 \
    DSP_PROJECT=/project \
    PYTHONUNBUFFERED=1
WORKDIR /project
USER 1000:1000
CMD ["dsp", "--help"]
