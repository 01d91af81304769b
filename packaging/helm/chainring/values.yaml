# Build it with the Dockerfile, and push it where your nodes can pull it.
image: chainring:0.1.0
imagePullSecrets: []

# A Secret whose key `secret` holds the cluster's secret. If empty, the chart makes one at random and
# keeps it over upgrades. That needs `helm install`: `helm template` makes a new one each time.
existingSecret: ""

# Copies of each row.
replicas: 3
# A power of two, about eight for each server that you will ever have. Fixed once the cluster exists.
arcs: 64

etcd:
  # With these URLs there are `managers.count` managers, which elect a leader. Without, there is one.
  urls: []
  # A Secret with ca.crt, tls.crt and tls.key, for an etcd that asks for certificates.
  tlsSecret: ""

managers:
  count: 2
  storage: 1Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # More for `chainring manager`, such as ["--durability", "log"].
  args: []

servers:
  # Lowering this first drains the servers that are to go. Their volumes stay.
  count: 4
  storage: 50Gi
  # A server takes its memory limit and its number of threads from these limits.
  resources:
    limits: {cpu: "2", memory: 4Gi}
  # Turn this off only for trials: the loss of one node could then take every copy of a row.
  onePerNode: true
  nodeSelector: {}
  tolerations: []
  args: []

# The default class, if empty.
storageClass: ""
