# Applications alone. MODE says how the server behaves.
version: "3.8"

x-busybox: &busybox
  image: worker:mishaps
  stop_grace_period: 1s

services:
  server:
    <<: *busybox
    environment: {MODE: "${MODE}"}
    entrypoint: [/busybox, sh, -c, 'test $$MODE = usage || exec /busybox sleep 9999']
    healthcheck: {test: [CMD, /busybox, sh, -c, 'test $$MODE != sick'], interval: 1s, retries: 2}
    deploy:
      replicas: 2
      update_config:
        parallelism: ${AT_ONCE:-1}
        delay: 1m
      restart_policy: {condition: on-failure, delay: 1s}
      placement: {constraints: [node.role == manager]}
  extra:
    <<: *busybox
    entrypoint: [/busybox, "false"]
    deploy:
      replicas: ${EXTRAS}
      placement: {constraints: [node.role == manager]}
  trainer:
    <<: *busybox
    deploy:
      mode: global
      placement: {constraints: [node.labels.gpu == yes]}

networks:
  default:
    attachable: ${ATTACHABLE:-false}
