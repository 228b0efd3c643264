{{/* How a pod reaches the store. The replicas, the backups and the restore share this. */}}

{{/* The chart's etcd or an external one, in the shape of externalEtcd. */}}
{{- define "semel.store.etcd" -}}
{{- if .Values.etcd.enabled -}}
endpoints: [{{ include "semel.etcd.endpoints" . | quote }}]
prefix: /semel
quota: {{ .Values.etcd.quota }}
caSecret: {{ quote .Values.etcd.tlsSecret }}
certSecret: {{ quote .Values.etcd.tlsSecret }}
{{- else -}}
{{ toYaml .Values.externalEtcd }}
{{- end }}
{{- end }}

{{/* Each flag that takes a file from a Secret: that Secret, if any, and its key. */}}
{{- define "semel.store.etcdFiles" -}}
{{- $etcd := include "semel.store.etcd" . | fromYaml -}}
etcd-ca: [{{ quote $etcd.caSecret }}, ca.crt]
etcd-cert: [{{ quote $etcd.certSecret }}, tls.crt]
etcd-key: [{{ quote $etcd.certSecret }}, tls.key]
{{- end }}

{{/* The same for the variables by which PostgreSQL's clients find their certificates. */}}
{{- define "semel.store.postgresFiles" -}}
{{- $postgres := include "semel.postgres" . | fromYaml -}}
PGSSLROOTCERT: [{{ quote $postgres.caSecret }}, ca.crt]
PGSSLCERT: [{{ quote $postgres.certSecret }}, tls.crt]
PGSSLKEY: [{{ quote $postgres.certSecret }}, tls.key]
{{- end }}

{{- define "semel.store.flags" -}}
{{- $postgres := include "semel.postgres" . | fromYaml }}
{{- $etcd := include "semel.store.etcd" . | fromYaml }}
{{- if $postgres.urlSecret -}}
- --postgres-schema={{ $postgres.schema }}
{{- with $postgres.quota }}
- --postgres-quota-bytes={{ include "semel.bytes" . }}
{{- end }}
{{- else -}}
- {{ print "--etcd=" (join "," $etcd.endpoints) | quote }}
- {{ print "--etcd-prefix=" $etcd.prefix | quote }}
{{- with $etcd.quota }}
- --etcd-quota-bytes={{ include "semel.bytes" . }}
{{- end }}
{{- include "semel.fileFlags" (include "semel.store.etcdFiles" . | fromYaml) }}
{{- end }}
{{- end }}

{{/* The store's variables and then the user's, which may hold more settings of the store. */}}
{{- define "semel.store.env" -}}
{{- $postgres := include "semel.postgres" . | fromYaml }}
{{- with $postgres.urlSecret }}
- name: SEMEL_POSTGRES
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: {{ quote $postgres.urlKey }} }
{{- end }}
{{- if $postgres.caSecret }}
- { name: PGSSLMODE, value: verify-full }
{{- end }}
{{- range $variable, $file := include "semel.store.postgresFiles" . | fromYaml }}
{{- if first $file }}
- { name: {{ $variable }}, value: /etc/semel/{{ $variable }} }
{{- end }}
{{- end }}
{{- with .Values.externalEtcd.userSecret }}
- name: SEMEL_ETCD_USER
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: username }
- name: SEMEL_ETCD_PASSWORD
  valueFrom:
    secretKeyRef: { name: {{ quote . }}, key: password }
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The sources of a projected volume, to mount at /etc/semel. There may be none. */}}
{{- define "semel.store.fileSources" -}}
{{- include "semel.fileSources" (include "semel.store.etcdFiles" . | fromYaml) }}
{{- include "semel.fileSources" (include "semel.store.postgresFiles" . | fromYaml) }}
{{- end }}
