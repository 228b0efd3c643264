{{- define "semel.backup.firstConsumer" -}}
metadata:
  labels: {{- include "semel.selector" (list . "backup-volume") | nindent 4 }}
spec:
  {{- include "semel.pod" (list . .Values) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: semel
      {{- include "semel.container" (list . .Values.image) | nindent 6 }}
      {{- include "semel.jobResources" . | nindent 6 }}
      args: [--version]
      volumeMounts:
        - { name: backups, mountPath: /backups }
  volumes:
    - name: backups
      persistentVolumeClaim: { claimName: {{ include "semel.backup.claim" . }} }
{{- end }}

{{- $backup := include "semel.backup" . | fromYaml }}
{{- if and $backup.enabled (not $backup.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "semel.metadata" (list . "backup" "-backup") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $backup.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ $backup.volume.size }} }
---
{{- /*
Most classes bind a claim only when a pod uses it, and `helm --wait` waits for that. A hook would run
too late, after the wait. A Job's pod cannot be changed, so a changed pod gives the Job a new name.
*/}}
{{- $pod := include "semel.backup.firstConsumer" . }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "semel.metadata" (list . "backup-volume" (print "-backup-volume-" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  template: {{- $pod | nindent 4 }}
{{- end }}
