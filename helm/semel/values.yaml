# Each "...Secret" names a Secret of yours in the release's namespace; its comment gives the keys.

image:
  repository: semel
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent

# The policy file's text: --set-file policy=policy.toml. A change applies without a restart.
policy: |
  [namespace.default]

auth:
  enabled: true # false lets in any pod that can connect
  clients: "" # entries from `semel token`, beside the two tokens that are made at install
  existingSecret: "" # in place of all those: clients.toml, and a token for `helm test`

tls:
  secret: "" # tls.crt, tls.key, ca.crt
  clientCaSecret: "" # ca.crt, which signs clients' certificates

encryptionSecret: "" # keys.txt

replicas: 3
autoscaling:
  enabled: false # true ignores `replicas`
  minReplicas: 3
  maxReplicas: 10
  cpuPercent: 70 # of the request

maxConnectionAge: 5m # clients reconnect this often, so that new replicas get load
drainSeconds: 5 # a stopping replica serves on for this long, while the Services drop it
rolloutSeconds: 60 # a rollout takes at least this long, while clients look up the new replicas
env: [] # more variables, such as SEMEL_LOG and OTEL_EXPORTER_OTLP_ENDPOINT

resources:
  requests: { cpu: 250m, memory: 128Mi }
  limits: { memory: 512Mi }
spread: preferred # over nodes; "required" needs a node for each replica and one for rollouts
nodeSelector: {}
tolerations: []
podAnnotations: {}

service:
  type: ClusterIP
  annotations: {}

etcd:
  enabled: true # false needs externalEtcd or externalPostgres
  image:
    repository: gcr.io/etcd-development/etcd
    tag: v3.6.14
    pullPolicy: IfNotPresent
  members: 3 # fixed at install
  tlsSecret: "" # tls.crt, tls.key, ca.crt; on or off is fixed at install
  volume: # fixed at install
    size: 20Gi # enough for etcd's largest quota, 8Gi
    storageClass: "" # default: the cluster's; choose an SSD
  quota: 4Gi
  compaction: 5m # how much history is kept; expired records free no space until it goes
  snapshotCount: 5000 # Raft entries in memory, each of which may be a large batch
  defragSchedule: "17 3 * * 0" # in UTC; "" for never
  initialClusterState: new # "existing" lets a member that lost its volume join again
  minReadySeconds: 10 # a member is ready, and a rollout goes on, once it has served this long
  riskQuorum: false # true lets an upgrade restart members although the quorum has none to spare
  networkPolicy: true # only the replicas and the chart's jobs may connect
  resources:
    requests: { cpu: 250m, memory: 1Gi }
  spread: preferred # over nodes; "required" needs a node for each member
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

externalEtcd:
  endpoints: [] # every member's URL
  prefix: /semel
  quota: "" # such as 8Gi; etcd reports its own from 3.6
  caSecret: "" # ca.crt
  certSecret: "" # tls.crt, tls.key
  userSecret: "" # username, password

externalPostgres:
  urlSecret: "" # a postgres:// URL, with its password, under the key below
  urlKey: url
  schema: semel
  quota: "" # such as 200Gi; without one, only a full disk stops new keys
  caSecret: "" # ca.crt
  certSecret: "" # tls.crt, tls.key

backup:
  enabled: false
  schedule: "47 * * * *" # in UTC
  keep: 24
  timeout: 45m # a backup that takes longer is stopped
  maxAge: 3h # the alert fires when the newest backup is older
  volume: # outlives the release
    size: 100Gi # for two more exports than `keep`
    storageClass: "" # default: the cluster's
  existingClaim: "" # in place of that volume
  restore: "" # "newest" or a file's name; stops the replicas, so follow the runbook

monitoring:
  serviceMonitor: false # this and `alerts` need the Prometheus Operator
  alerts: false
  labels: {} # what your Prometheus selects those two by
  dashboard: false # a ConfigMap for Grafana's sidecar

# For every pod.
imagePullSecrets: []
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

clusterDomain: cluster.local
listenAddress: 0.0.0.0 # "[::]" on an IPv6 cluster
