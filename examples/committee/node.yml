# The settings that every node of the committee shares.
topic-rules:
  jobs: {retain-for: 30d}
  results: {retain-for: 30d, sync: true}
  "shares.*": {drop-when-idle: 1h}
  # The quota keeps a flood from pushing out the logs of the others, until the ban comes.
  logs: {retain-for: 10m, publisher-bytes: 1MiB}
