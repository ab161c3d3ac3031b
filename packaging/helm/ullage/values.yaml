# See docs/containers.md.

image:
  # Where you have pushed what `make image` builds.
  repository: localhost/ullage
  # Empty for the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where each node has seccomp.json, below the kubelet's seccomp directory. With none, the runtime's
# profile applies. That denies io_uring, so the brokers run on plain threads.
seccompProfile: ""

# Requests need a user's signature and a policy that allows them. The super user is `admin`.
authentication: false

# A Secret with the keys admin-token and secret-key, in letters and digits. With none, the chart makes
# one. Name one if you render with `helm template`, which would make new values each time.
existingSecret: ""

# A Secret whose files appear in /etc/ullage, such as certificates.
filesSecret: ""

clusterDomain: cluster.local

# The zone of deleteWhen.
timeZone: UTC

# With a domain, each replica and the name servers get a load balancer for clients outside Kubernetes.
# It needs authentication.
outside:
  domain: ""
  annotations: {}

brokers:
  # Each name is a StatefulSet of replicas, of which one leads.
  names: [broker-a]
  replicas: 2
  # Keys of broker.conf, such as `fileReservedTime: 48`.
  settings: {}
  storage:
    size: 100Gi
    className: ""
  # The limits decide the number of shards and the memory budget.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # With none, replicas prefer different nodes.
  affinity: {}

nameServers:
  # They also vote. After the first start, change their number with `ullage cluster add-voter` too.
  replicas: 3
  settings: {}
  storage:
    size: 1Gi
    className: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
