# Three Qdrant nodes, on ports 6333, 6343 and 6353. Each one's gRPC port is the next. See docs/servers.md.
name: li-adapter-cluster

x-node: &node
  extends:
    file: compose.yaml
    service: qdrant
  environment:
    QDRANT__CLUSTER__ENABLED: "true"
    QDRANT__STORAGE__COLLECTION__REPLICATION_FACTOR: "2"

services:
  qdrant-1:
    <<: *node
    command: ./qdrant --uri http://qdrant-1:6335
    volumes: !override ["storage-1:/qdrant/storage"]

  qdrant-2:
    <<: *node
    command: ./qdrant --uri http://qdrant-2:6335 --bootstrap http://qdrant-1:6335
    volumes: !override ["storage-2:/qdrant/storage"]
    ports: !override ["127.0.0.1:6343:6333", "127.0.0.1:6344:6334"]
    depends_on: [qdrant-1]

  qdrant-3:
    <<: *node
    command: ./qdrant --uri http://qdrant-3:6335 --bootstrap http://qdrant-1:6335
    volumes: !override ["storage-3:/qdrant/storage"]
    ports: !override ["127.0.0.1:6353:6333", "127.0.0.1:6354:6334"]
    depends_on: [qdrant-1]

volumes:
  storage-1:
  storage-2:
  storage-3:
