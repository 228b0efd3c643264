{{- /* Never runs by itself. The operator makes a Job from it, once the store is empty. */}}
{{- with (include "semel.backup" . | fromYaml).restore }}
{{- $path := ternary "/backups" (print "/backups/" .) (eq . "newest") -}}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "semel.metadata" (list $ "restore" "-restore") | nindent 2 }}
spec:
  schedule: "@yearly"
  suspend: true
  jobTemplate:
    spec:
      backoffLimit: 0
      template: {{- include "semel.backup.pod" (list $ "restore" "import" $path) | nindent 8 }}
{{- end }}
