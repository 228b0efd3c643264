{{- if .Values.monitoring.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "semel.metadata" (list . "monitoring" "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  semel.json: | {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
