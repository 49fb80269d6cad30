# Three nodes, one service each, and an application beside the first.
#
#   muster secret | docker secret create muster-secret -
#   muster secret | docker secret create muster-token -
#   NODE1_AT=node.hostname==a NODE2_AT=node.hostname==b NODE3_AT=node.hostname==c \
#     muster swarm apply app -c deploy/stack.yml
#
# A node must stay on the host that has its volume. Without NODEn_AT it runs on a
# manager, which is enough only if the swarm has just one.
version: "3.8"

x-environment: &environment
  MUSTER_SEEDS: >-
    /dns4/node1/udp/4001/quic-v1 /dns4/node1/tcp/4001
    /dns4/node2/udp/4001/quic-v1 /dns4/node2/tcp/4001
    /dns4/node3/udp/4001/quic-v1 /dns4/node3/tcp/4001
  MUSTER_TOPICS: events
  MUSTER_SECRET_FILE: /run/secrets/muster-secret
  MUSTER_API: ":4080"
  MUSTER_API_TOKEN_FILE: /run/secrets/muster-token

x-node: &node
  image: ${MUSTER_IMAGE:-muster:latest}
  networks: [net]
  secrets: [muster-secret, muster-token]
  stop_grace_period: 10s

x-deploy: &deploy
  labels: {muster.node: "true"}
  endpoint_mode: dnsrr
  update_config: {order: stop-first}
  restart_policy: {delay: 1s}

services:
  node1:
    <<: *node
    environment: {<<: *environment, MUSTER_NAME: node1}
    volumes: ["node1:/data"]
    deploy: {<<: *deploy, placement: {constraints: ["${NODE1_AT:-node.role==manager}"]}}
  node2:
    <<: *node
    environment: {<<: *environment, MUSTER_NAME: node2}
    volumes: ["node2:/data"]
    deploy: {<<: *deploy, placement: {constraints: ["${NODE2_AT:-node.role==manager}"]}}
  node3:
    <<: *node
    environment: {<<: *environment, MUSTER_NAME: node3}
    volumes: ["node3:/data"]
    deploy: {<<: *deploy, placement: {constraints: ["${NODE3_AT:-node.role==manager}"]}}

  # Your application goes here. This one prints a topic, through node1's HTTP API.
  # It has the token, and not the cluster's secret.
  reader:
    image: ${MUSTER_IMAGE:-muster:latest}
    command: [sub, events]
    environment:
      MUSTER_API: node1:4080
      MUSTER_API_TOKEN_FILE: /run/secrets/muster-token
    networks: [net]
    secrets: [muster-token]
    healthcheck: {disable: true}
    deploy:
      endpoint_mode: dnsrr
      restart_policy: {delay: 1s}
      placement: {constraints: ["${NODE1_AT:-node.role==manager}"]}

networks:
  net: {driver: overlay, attachable: true}
volumes:
  node1:
  node2:
  node3:
secrets:
  muster-secret: {external: true}
  muster-token: {external: true}
