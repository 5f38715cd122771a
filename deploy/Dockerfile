# Two images, built from the repository's root: --target server, and --target worker.

FROM python:3.13-slim AS build
COPY . /src
RUN python /src/extension/build.py /extension && pip wheel --no-deps --wheel-dir /wheel /src

FROM postgres:17 AS server
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-plpython3-17 postgresql-17-pgvector \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /extension/ /usr/share/postgresql/17/extension/

FROM python:3.13-slim AS worker
COPY --from=build /wheel /wheel
# Group 999 is postgres in the server's image, which must be able to use the socket.
RUN pip install --no-cache-dir /wheel/*.whl \
    && groupadd --gid 999 postgres \
    && useradd --create-home --gid postgres worker \
    && install -d -o worker -g postgres -m 0750 /run/pgcontext /models
USER worker
ENTRYPOINT ["pgcontext-worker"]
