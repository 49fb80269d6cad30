# A stack as an operator writes one: no label of Muster's, an application beside each node, and
# one block of variables for both. Each node gets its seeds in another way.
version: "3.8"

x-shared: &shared
  MUSTER_SECRET_FILE: /run/secrets/cluster
  MUSTER_API_TOKEN_FILE: /run/secrets/muster-token
  MUSTER_TOPICS: t

x-seeded: &seeded
  <<: *shared
  MUSTER_SEEDS: alpha:4001 beta:4001 gamma:4001

x-node: &node
  image: ${NODE_IMAGE}
  secrets: [cluster, muster-token]

x-worker: &worker
  image: ${WORKER_IMAGE}
  secrets: [muster-token]
  init: false

services:
  alpha:
    <<: *node
    environment: {<<: *seeded, MUSTER_API: ":4080"}
    volumes: ["alpha:/data"]
    deploy:
      endpoint_mode: dnsrr
      placement: {constraints: [node.hostname == host1]}
      resources: {limits: {memory: 512M}}
  beta:
    <<: *node
    command: run --seed alpha:4001 --seed gamma:4001 --api :4080
    environment: *shared
    volumes: ["beta:/data"]
    deploy:
      endpoint_mode: dnsrr
      placement: {constraints: [node.hostname == host2]}
      update_config: {order: start-first, failure_action: rollback}
  gamma:
    <<: *node
    command: [run, --config, /etc/muster.yml]
    environment: *shared
    configs: [{source: settings, target: /etc/muster.yml}]
    volumes: ["gamma:/data"]
    logging: {driver: json-file, options: {max-size: 10m}}
    deploy:
      endpoint_mode: dnsrr
      placement: {constraints: [node.hostname == host3]}
      restart_policy: {delay: 1s}

  alpha-worker:
    <<: *worker
    environment: {<<: *seeded, NODE: alpha}
    deploy:
      endpoint_mode: dnsrr
      placement: {constraints: [node.hostname == host1]}
  beta-worker:
    <<: *worker
    environment: {<<: *seeded, NODE: beta}
    healthcheck: {test: [CMD, /busybox, test, -e, /served], interval: 2s, start_period: 1m}
    deploy:
      endpoint_mode: dnsrr
      placement: {constraints: [node.hostname == host2]}
      update_config: {order: start-first}
  gamma-worker:
    <<: *worker
    environment: {<<: *seeded, NODE: gamma}
    deploy:
      endpoint_mode: dnsrr
      placement: {constraints: [node.hostname == host3]}

volumes:
  alpha:
  beta:
  gamma:
configs:
  settings: {file: ./operator-settings.yml}
secrets:
  cluster: {file: ./operator-secret}
  muster-token: {external: true}
