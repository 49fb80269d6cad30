# One node on each labelled host. A host that gets the label joins by itself.
#
#   muster secret | docker secret create muster-secret -
#   docker node update --label-add muster=true HOST
#   muster swarm apply app -c deploy/stack-global.yml
version: "3.8"

services:
  node:
    image: ${MUSTER_IMAGE:-muster:latest}
    environment:
      MUSTER_NAME: "{{.Node.Hostname}}"
      MUSTER_SEEDS: tasks.node:4001
      MUSTER_TOPICS: events
      MUSTER_SECRET_FILE: /run/secrets/muster-secret
    networks: [net]
    secrets: [muster-secret]
    volumes: ["data:/data"]
    stop_grace_period: 10s
    deploy:
      mode: global
      labels: {muster.node: "true"}
      endpoint_mode: dnsrr
      placement: {constraints: [node.labels.muster==true]}
      # For `docker stack deploy`, which moves on once a task is healthy. The delay is its time to catch up.
      update_config: {order: stop-first, parallelism: 1, delay: 10s}
      restart_policy: {delay: 1s}

networks:
  net: {driver: overlay, attachable: true}
volumes:
  data:
secrets:
  muster-secret: {external: true}
