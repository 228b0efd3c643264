{{- define "semel.backup.claim" -}}
{{ (include "semel.backup" . | fromYaml).existingClaim | default (print (include "semel.name" .) "-backup") }}
{{- end }}

{{/* A pod with the store and the backups' volume. Takes the root, a component and semel's arguments. */}}
{{- define "semel.backup.pod" -}}
{{- $ := first . }}
{{- $files := include "semel.store.fileSources" $ -}}
metadata:
  labels: {{- include "semel.selector" (slice . 0 2) | nindent 4 }}
spec:
  {{- include "semel.pod" (list $ $.Values) | nindent 2 }}
  serviceAccountName: {{ include "semel.name" $ }}
  restartPolicy: Never
  containers:
    - name: semel
      {{- include "semel.container" (list $ $.Values.image) | nindent 6 }}
      args:
        {{- slice . 2 | toYaml | nindent 8 }}
        {{- include "semel.store.flags" $ | nindent 8 }}
      {{- with include "semel.store.env" $ }}
      env: {{- trim . | nindent 8 }}
      {{- end }}
      resources: {{- toYaml $.Values.resources | nindent 8 }}
      volumeMounts:
        - { name: backups, mountPath: /backups }
        {{- if $files }}
        - { name: files, mountPath: /etc/semel, readOnly: true }
        {{- end }}
  volumes:
    - name: backups
      persistentVolumeClaim: { claimName: {{ include "semel.backup.claim" $ | quote }} }
    {{- with $files }}
    - name: files
      projected:
        defaultMode: 0440
        sources: {{- trim . | nindent 10 }}
    {{- end }}
{{- end }}
