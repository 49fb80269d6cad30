# Replicas with no volume, beside services of the other shapes.
version: "3.8"
services:
  node:
    image: muster:base
    environment:
      MUSTER_SEEDS: tasks.node:4001
      MUSTER_SECRET_FILE: /run/secrets/muster-secret
      ROUND: ${ROUND}
    secrets: [muster-secret]
    deploy:
      replicas: ${REPLICAS}
      endpoint_mode: dnsrr
  agent:
    image: worker:shapes
    environment: {NODE: node, ROUND: "${ROUND}"}
    extra_hosts: ["zulu:127.0.0.2", "alpha:127.0.0.3"]
    ulimits: {nofile: {soft: 1024, hard: 2048}}
    cap_drop: [NET_RAW]
    sysctls: [net.core.somaxconn=1024]
    ports: [{target: 80, published: 8080, mode: host}]
    volumes: [{type: tmpfs, target: /tmp}, "/etc/hostname:/etc/machine:ro"]
    deploy:
      mode: global
      endpoint_mode: dnsrr
      placement: {constraints: [node.role == worker]}
  migrate:
    image: worker:shapes
    entrypoint: [/busybox, echo, "migrated to round ${ROUND}"]
    deploy:
      endpoint_mode: dnsrr
      restart_policy: {condition: none}
secrets:
  muster-secret: {external: true}
