# Replicas with a volume for each slot, and an update_config that would stop them all at once.
version: "3.8"
services:
  node:
    image: ${IMAGE}
    environment:
      - MUSTER_SEEDS=tasks.node:4001
      - MUSTER_SECRET_FILE=/run/secrets/muster-secret
    secrets: [muster-secret]
    volumes: ["data:/data"]
    deploy:
      replicas: 3
      endpoint_mode: dnsrr
      placement: {constraints: [node.role == manager]}
      update_config: {parallelism: 0, order: start-first}
      restart_policy: {delay: 1s}
volumes:
  data: {name: "{{.Service.Name}}-{{.Task.Slot}}"}
secrets:
  muster-secret: {external: true}
