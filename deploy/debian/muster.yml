# The settings of the muster service. `muster run --help` lists them all.
data-dir: /var/lib/muster

# The same file on every node. `muster secret` prints one. Give it to
# root:muster, with mode 640.
secret-file: /etc/muster/secret

# A name that resolves to the nodes, or each node's name. It may include this one.
# seeds: [peers.example.com]

# topics: [events]
