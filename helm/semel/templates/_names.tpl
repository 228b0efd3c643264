{{/* At most 40 characters, so that the CronJob's name fits in 52. */}}
{{- define "semel.name" -}}
{{ ternary .Release.Name (print .Release.Name "-semel") (contains "semel" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "semel.host" -}}
{{ include "semel.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "semel.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (print (include "semel.name" .) "-token") }}
{{- end }}

{{- define "semel.etcd.name" -}}
{{ include "semel.name" . }}-etcd
{{- end }}

{{/* Takes the root, a member's name and a port. */}}
{{- define "semel.etcd.url" -}}
{{- $ := index . 0 -}}
{{ include "semel.etcd.scheme" $ }}://{{ index . 1 }}.{{ include "semel.etcd.name" $ }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}:{{ index . 2 }}
{{- end }}

{{- define "semel.etcd.scheme" -}}
{{ if .Values.etcd.tlsSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* The members' client URLs, with commas. */}}
{{- define "semel.etcd.endpoints" -}}
{{- range $n := until (int .Values.etcd.members) -}}
{{ if $n }},{{ end }}{{ include "semel.etcd.url" (list $ (printf "%s-%d" (include "semel.etcd.name" $) $n) 2379) }}
{{- end }}
{{- end }}

{{/* etcd's --initial-cluster. */}}
{{- define "semel.etcd.peers" -}}
{{- range $n := until (int .Values.etcd.members) -}}
{{- $member := printf "%s-%d" (include "semel.etcd.name" $) $n -}}
{{ if $n }},{{ end }}{{ $member }}={{ include "semel.etcd.url" (list $ $member 2380) }}
{{- end }}
{{- end }}

{{/* Takes a size such as "4Gi". */}}
{{- define "semel.bytes" -}}
{{ trimSuffix "Gi" . | atoi | mul 1073741824 }}
{{- end }}

{{/* Takes a time such as "5m". */}}
{{- define "semel.seconds" -}}
{{ regexFind "[0-9]+" . | atoi | mul (get (dict "s" 1 "m" 60 "h" 3600) (regexFind "[smh]" .)) }}
{{- end }}

{{/* Takes the root and a component. Pods have only these, so a new chart does not restart etcd. */}}
{{- define "semel.selector" -}}
app.kubernetes.io/name: semel
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a component and what follows the release's name. */}}
{{- define "semel.metadata" -}}
{{- $ := first . -}}
name: {{ include "semel.name" $ }}{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "semel.selector" (initial .) | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ print $.Chart.Name "-" $.Chart.Version | replace "+" "_" }}
{{- end }}
