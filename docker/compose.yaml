# One Qdrant, and a service that keeps a collection's tokens in sync. See docs/servers.md.
name: li-adapter

services:
  qdrant:
    image: qdrant/qdrant:v1.21.0
    restart: unless-stopped
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    ports:
      - 127.0.0.1:6333:6333
      - 127.0.0.1:6334:6334
    volumes:
      - storage:/qdrant/storage
    healthcheck:
      # The image has bash, but no curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/6333 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && read -r _ code _ <&3 && [ "$$code" = 200 ]
      interval: 5s
      start_period: 5m

  sync:
    image: li-adapter:0.1.0
    build:
      context: ..
      dockerfile: docker/Dockerfile
    pull_policy: build
    command: [sync, "http://qdrant:6333", "${COLLECTION:-docs}", --watch]
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 1m
    volumes:
      - models:/home/li-adapter/.cache
    depends_on:
      qdrant:
        condition: service_healthy

volumes:
  storage:
  models:
