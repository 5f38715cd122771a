# POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up
name: pgcontext-rerank

services:
  server:
    build: {context: .., dockerfile: deploy/Dockerfile, target: server}
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports: ["127.0.0.1:5432:5432"]
    volumes: [data:/var/lib/postgresql/data, socket:/run/pgcontext]
    depends_on: [worker]

  # Runs once: the only step that downloads.
  model:
    build: &worker {context: .., dockerfile: deploy/Dockerfile, target: worker}
    entrypoint: [sh, -c]
    command:
      - test -e /models/mini/manifest.json || {
        pgcontext-worker import cross-encoder/ms-marco-MiniLM-L6-v2 --out /models/minilm &&
        pgcontext-worker import sentence-transformers/all-MiniLM-L6-v2 --out /models/mini; }
    volumes: [models:/models]

  worker:
    build: *worker
    command:
      - serve
      - --manifest=/models/minilm/manifest.json
      - --manifest=/models/mini/manifest.json
      - --listen=unix:/run/pgcontext/worker.sock
    network_mode: none
    restart: unless-stopped
    stop_grace_period: 70s
    volumes: ["models:/models:ro", socket:/run/pgcontext]
    depends_on:
      model: {condition: service_completed_successfully}

volumes:
  data:
  models:
  socket:
