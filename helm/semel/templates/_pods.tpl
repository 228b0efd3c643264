{{/* What every pod has. Takes the root, and the values that place it. */}}
{{- define "semel.pod" -}}
{{- $ := first . -}}
automountServiceAccountToken: false
{{- /* Links are variables that start with SEMEL_ or ETCD_, as settings do. */}}
enableServiceLinks: false
securityContext: {{- toYaml $.Values.podSecurityContext | nindent 2 }}
{{- range $field, $value := merge (pick (last .) "nodeSelector" "tolerations") (pick $.Values "imagePullSecrets" "priorityClassName") }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Takes the root and an image's values. */}}
{{- define "semel.container" -}}
{{- $image := last . -}}
image: {{ print $image.repository ":" ($image.tag | default (first .).Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "semel.jobResources" -}}
resources:
  requests: { cpu: 10m, memory: 32Mi }
  limits: { memory: 128Mi }
{{- end }}

{{/*
Takes the root, a component and its `spread`. Nodes are not a second topology constraint, since the
scheduler would ignore both on nodes that have no zone.
*/}}
{{- define "semel.spread" -}}
{{- $pods := dict "matchLabels" (include "semel.selector" (initial .) | fromYaml) -}}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $pods -}}
affinity:
  podAntiAffinity:
    {{- if eq (last .) "required" }}
    requiredDuringSchedulingIgnoredDuringExecution:
      - {{ toJson $term }}
    {{- else }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm: {{ toJson $term }}
    {{- end }}
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {{ toJson $pods }}
{{- end }}

{{/* The policy, and after it a namespace where `helm test` meets none of its rules or records. */}}
{{- define "semel.policy" -}}
{{ .Values.policy }}
[namespace.helm-test]
retention = "1m"
abandoned_retention = "1m"
{{ end }}

{{/* Lets etcdctl run with no flags. Takes the root and the endpoints. */}}
{{- define "semel.etcdctl.env" -}}
- { name: ETCDCTL_ENDPOINTS, value: {{ last . | quote }} }
{{- if (first .).Values.etcd.tlsSecret }}
- { name: ETCDCTL_CACERT, value: /etc/etcd/ca.crt }
- { name: ETCDCTL_CERT, value: /etc/etcd/tls.crt }
- { name: ETCDCTL_KEY, value: /etc/etcd/tls.key }
{{- end }}
{{- end }}

{{/* Takes files by their flags, each as a Secret and a key. A file without a Secret is left out. */}}
{{- define "semel.fileFlags" -}}
{{- range $flag, $file := . }}
{{- if first $file }}
- --{{ $flag }}=/etc/semel/{{ $flag }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the same, and gives the sources of a projected volume. */}}
{{- define "semel.fileSources" -}}
{{- range $name, $file := . }}
{{- with first $file }}
- secret:
    name: {{ quote . }}
    items: [{ key: {{ last $file }}, path: {{ $name }} }]
{{- end }}
{{- end }}
{{- end }}
