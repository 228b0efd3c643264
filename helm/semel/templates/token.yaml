{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "semel.tokenSecret" .)).data | default dict }}
{{- $clients := .Values.auth.clients -}}
apiVersion: v1
kind: Secret
metadata: {{- include "semel.metadata" (list . "ledger" "-token") | nindent 2 }}
data:
  {{- range $key, $admin := dict "token" false "admin-token" true }}
  {{- $token := get $kept $key | b64dec | default (print "semel_" (randAlphaNum 43)) }}
  {{- $clients = printf "%s\n[[client]]\nname = \"helm-%s\"\ntoken_sha256 = %q\nnamespaces = [\"*\"]\nadmin = %t\n" $clients $key (sha256sum $token) $admin }}
  {{ $key }}: {{ b64enc $token }}
  {{- end }}
  clients.toml: {{ b64enc $clients }}
{{- end }}
