{{- $backup := include "semel.backup" . | fromYaml }}
{{- if $backup.enabled -}}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "semel.metadata" (list . "backup" "-backup") | nindent 2 }}
spec:
  schedule: {{ quote $backup.schedule }}
  timeZone: Etc/UTC
  suspend: {{ not (empty $backup.restore) }}
  concurrencyPolicy: Forbid
  {{- /* The image cannot list a folder, so the Jobs' logs are the list of backups. */}}
  successfulJobsHistoryLimit: {{ int $backup.keep }}
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: {{ include "semel.seconds" $backup.timeout }}
      template: {{- include "semel.backup.pod" (list . "backup" "export" (print "--keep=" (int $backup.keep)) "/backups") | nindent 8 }}
{{- end }}
