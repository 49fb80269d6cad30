# Three nodes on one host, behind one name.
#
#   muster secret deploy/secret && chmod 644 deploy/secret
#   docker compose -f deploy/compose.yml up -d
#   docker compose -f deploy/compose.yml exec node1 /muster peers
#
# Compose mounts the file as it is, and the image does not run as root. So the
# file must be readable; keep it in a folder that others cannot enter.
version: "3.8"

x-environment: &environment
  MUSTER_SEEDS: peers:4001
  MUSTER_SECRET_FILE: /run/secrets/muster-secret
  MUSTER_REPORT_STATE: "false"

x-node: &node
  image: ${MUSTER_IMAGE:-muster:latest}
  networks: {default: {aliases: [peers]}}
  secrets: [muster-secret]
  restart: unless-stopped

services:
  node1:
    <<: *node
    environment: {<<: *environment, MUSTER_NAME: node1}
    volumes: ["node1:/data"]
  node2:
    <<: *node
    environment: {<<: *environment, MUSTER_NAME: node2}
    volumes: ["node2:/data"]
  node3:
    <<: *node
    environment: {<<: *environment, MUSTER_NAME: node3}
    volumes: ["node3:/data"]

volumes:
  node1:
  node2:
  node3:
secrets:
  muster-secret: {file: "${MUSTER_SECRET_PATH:-./secret}"}
