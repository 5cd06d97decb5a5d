# The full image has a compiler, to build dependencies that have no wheel.
FROM python:3.15.1-trixie AS build
COPY . /src
# --constraint pins every version without installing the development dependencies.
RUN python -m venv /opt/emsrisk \
    && /opt/emsrisk/bin/pip install --no-cache-dir --constraint /src/requirements.txt /src

FROM python:3.15.1-slim-trixie
# A new volume inherits the owner of its mount point directory.
RUN useradd --uid 10001 --no-create-home --home-dir /var/lib/emsrisk emsrisk \
    && install -d -o emsrisk -m 700 /var/lib/emsrisk /var/backups/emsrisk \
    && install -d -o emsrisk -m 755 /secrets/redis /secrets/grafana
COPY --from=build /opt/emsrisk /opt/emsrisk
ENV PATH=/opt/emsrisk/bin:$PATH EMSRISK_HOME=/var/lib/emsrisk PYTHONUNBUFFERED=1
USER 10001
ENTRYPOINT ["emsrisk"]
CMD ["--help"]
