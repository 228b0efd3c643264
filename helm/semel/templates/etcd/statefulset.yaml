{{- if .Values.etcd.enabled }}
{{- $etcd := .Values.etcd }}
{{- $member := include "semel.etcd.member" . }}
{{- include "semel.etcd.guardQuorum" (list . (sha256sum $member)) -}}
{{- /* Read only by a member with an empty volume. Apart from the pods, so a change restarts none. */ -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
data:
  ETCD_INITIAL_CLUSTER: {{ include "semel.etcd.peers" . | quote }}
  ETCD_INITIAL_CLUSTER_STATE: {{ $etcd.initialClusterState }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
  annotations:
    checksum/member: {{ sha256sum $member | quote }}
spec:
  replicas: {{ $etcd.members }}
  serviceName: {{ include "semel.etcd.name" . }}
  {{- /* No member is ready without a quorum, so they must start together. */}}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "semel.selector" (list . "etcd") | nindent 6 }}
  template: {{- $member | nindent 4 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $etcd.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $etcd.volume.size }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "semel.selector" (list . "etcd") | nindent 6 }}
{{- end }}
