{{/*
The values that 0.1.0 lacked, with their defaults. `helm upgrade --reuse-values` does not read the new
chart's values.yaml, so a template must take each of these from here.
*/}}

{{- define "semel.postgres" -}}
{{ merge (dict) (.Values.externalPostgres | default dict) (dict "urlKey" "url" "schema" "semel" "caSecret" "" "certSecret" "") | toYaml }}
{{- end }}

{{- define "semel.backup" -}}
{{- $defaults := dict "schedule" "47 * * * *" "keep" 24 "timeout" "45m" "maxAge" "3h" "volume" (dict "size" "100Gi") -}}
{{ merge (dict) (.Values.backup | default dict) $defaults | toYaml }}
{{- end }}

{{/* `default` would replace a 0 in these two. */}}
{{- define "semel.rolloutSeconds" -}}
{{ ternary .Values.rolloutSeconds 60 (hasKey .Values "rolloutSeconds") }}
{{- end }}

{{- define "semel.etcd.minReadySeconds" -}}
{{ ternary .Values.etcd.minReadySeconds 10 (hasKey .Values.etcd "minReadySeconds") }}
{{- end }}
