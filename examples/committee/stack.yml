# The committee in Docker Swarm: a node for each member, and its program beside it. README.md has the steps.
#
# A node must stay on the host that has its volume. Without NAME_AT a member runs on a
# manager, which is enough only if the swarm has just one.
version: "3.8"

x-node: &node
  image: ${MUSTER_IMAGE:-muster:latest}
  configs: [node.yml]
x-node-environment: &node-environment
  MUSTER_CONFIG: /node.yml
  MUSTER_KEY_FILE: /run/secrets/key
  MUSTER_INVITE_FILE: /run/secrets/invite
  MUSTER_API: ":4080"
  MUSTER_API_TOKEN_FILE: /run/secrets/token

x-program: &program
  image: ${COMMITTEE_IMAGE:-committee:latest}
  command: [/app/worker.py]
  # As process 1, Python would ignore SIGTERM.
  init: true

x-deploy: &deploy
  endpoint_mode: dnsrr
  restart_policy: {delay: 1s}

services:
  coordinator-node:
    <<: *node
    environment: {<<: *node-environment, MUSTER_NAME: coordinator, MUSTER_TOPICS: "jobs,results,logs"}
    volumes: ["coordinator:/data"]
    secrets: [{source: coordinator.key, target: key}, {source: coordinator.invite, target: invite}, {source: coordinator.token, target: token}]
    deploy: &coordinator-deploy {<<: *deploy, placement: {constraints: ["${COORDINATOR_AT:-node.role==manager}"]}}
  coordinator:
    <<: *program
    command: [/app/coordinator.py]
    environment:
      MUSTER_API: coordinator-node:4080
      MUSTER_API_TOKEN_FILE: /run/secrets/coordinator.token
      AUTHORITY_KEY_FILE: /run/secrets/authority.key
      COMMITTEE: ${COMMITTEE:?set it to what invite.py printed}
      JOB_PAUSE: ${JOB_PAUSE:-300}
    secrets: [coordinator.token, authority.key]
    deploy: *coordinator-deploy

  worker1-node:
    <<: *node
    environment: {<<: *node-environment, MUSTER_NAME: worker1}
    volumes: ["worker1:/data"]
    secrets: [{source: worker1.key, target: key}, {source: worker1.invite, target: invite}, {source: worker1.token, target: token}]
    deploy: &worker1-deploy {<<: *deploy, placement: {constraints: ["${WORKER1_AT:-node.role==manager}"]}}
  worker1:
    <<: *program
    environment: {MUSTER_API: "worker1-node:4080", MUSTER_API_TOKEN_FILE: /run/secrets/worker1.token}
    secrets: [worker1.token]
    deploy: *worker1-deploy

  worker2-node:
    <<: *node
    environment: {<<: *node-environment, MUSTER_NAME: worker2}
    volumes: ["worker2:/data"]
    secrets: [{source: worker2.key, target: key}, {source: worker2.invite, target: invite}, {source: worker2.token, target: token}]
    deploy: &worker2-deploy {<<: *deploy, placement: {constraints: ["${WORKER2_AT:-node.role==manager}"]}}
  worker2:
    <<: *program
    environment: {MUSTER_API: "worker2-node:4080", MUSTER_API_TOKEN_FILE: /run/secrets/worker2.token}
    secrets: [worker2.token]
    deploy: *worker2-deploy

  worker3-node:
    <<: *node
    environment: {<<: *node-environment, MUSTER_NAME: worker3}
    volumes: ["worker3:/data"]
    secrets: [{source: worker3.key, target: key}, {source: worker3.invite, target: invite}, {source: worker3.token, target: token}]
    deploy: &worker3-deploy {<<: *deploy, placement: {constraints: ["${WORKER3_AT:-node.role==manager}"]}}
  worker3:
    <<: *program
    environment: {MUSTER_API: "worker3-node:4080", MUSTER_API_TOKEN_FILE: /run/secrets/worker3.token}
    secrets: [worker3.token]
    deploy: *worker3-deploy

  worker4-node:
    <<: *node
    environment: {<<: *node-environment, MUSTER_NAME: worker4}
    volumes: ["worker4:/data"]
    secrets: [{source: worker4.key, target: key}, {source: worker4.invite, target: invite}, {source: worker4.token, target: token}]
    deploy: &worker4-deploy {<<: *deploy, placement: {constraints: ["${WORKER4_AT:-node.role==manager}"]}}
  worker4:
    <<: *program
    environment: {MUSTER_API: "worker4-node:4080", MUSTER_API_TOKEN_FILE: /run/secrets/worker4.token}
    secrets: [worker4.token]
    deploy: *worker4-deploy

volumes:
  coordinator:
  worker1:
  worker2:
  worker3:
  worker4:
configs:
  node.yml: {file: node.yml}
secrets:
  authority.key: {file: "${KEYS:?set it to the full path of the folder that invite.py made}/authority.key"}
  coordinator.key: {file: "${KEYS}/coordinator.key"}
  coordinator.invite: {file: "${KEYS}/coordinator.invite"}
  coordinator.token: {file: "${KEYS}/coordinator.token"}
  worker1.key: {file: "${KEYS}/worker1.key"}
  worker1.invite: {file: "${KEYS}/worker1.invite"}
  worker1.token: {file: "${KEYS}/worker1.token"}
  worker2.key: {file: "${KEYS}/worker2.key"}
  worker2.invite: {file: "${KEYS}/worker2.invite"}
  worker2.token: {file: "${KEYS}/worker2.token"}
  worker3.key: {file: "${KEYS}/worker3.key"}
  worker3.invite: {file: "${KEYS}/worker3.invite"}
  worker3.token: {file: "${KEYS}/worker3.token"}
  worker4.key: {file: "${KEYS}/worker4.key"}
  worker4.invite: {file: "${KEYS}/worker4.invite"}
  worker4.token: {file: "${KEYS}/worker4.token"}
