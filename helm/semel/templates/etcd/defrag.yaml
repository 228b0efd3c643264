{{- /* Takes the root, a container's name, its endpoints and etcdctl's arguments. */}}
{{- define "semel.etcdctl" -}}
{{- $ := first . -}}
- name: {{ index . 1 }}
  {{- include "semel.container" (list $ $.Values.etcd.image) | nindent 2 }}
  {{- include "semel.jobResources" $ | nindent 2 }}
  command: [/usr/local/bin/etcdctl]
  args: {{ slice . 3 | toJson }}
  env: {{- include "semel.etcdctl.env" (list $ (index . 2)) | nindent 4 }}
  {{- if $.Values.etcd.tlsSecret }}
  volumeMounts:
    - { name: tls, mountPath: /etc/etcd, readOnly: true }
  {{- end }}
{{- end }}

{{- if and .Values.etcd.enabled .Values.etcd.defragSchedule }}
{{- $all := include "semel.etcd.endpoints" . -}}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "semel.metadata" (list . "etcd-defrag" "-etcd-defrag") | nindent 2 }}
spec:
  schedule: {{ .Values.etcd.defragSchedule | quote }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels: {{- include "semel.selector" (list . "etcd-defrag") | nindent 12 }}
        spec:
          {{- include "semel.pod" (list . .Values.etcd) | nindent 10 }}
          restartPolicy: Never
          {{- /*
          A member answers nothing while it is defragmented, so each waits until every other member
          serves a read, which takes a quorum. `endpoint health` would fail under a NOSPACE alarm.
          The image has no shell: init containers run in order, and stop at the first that fails.
          */}}
          initContainers:
            {{- range $n, $endpoint := splitList "," $all }}
            {{- range $m, $other := splitList "," $all }}
            {{- if ne $m $n }}
            {{- include "semel.etcdctl" (list $ (printf "read-%d-before-%d" $m $n) $other "get" "health" "--dial-timeout=30s" "--command-timeout=30s") | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- include "semel.etcdctl" (list $ (print "defrag-" $n) $endpoint "defrag" "--command-timeout=10m") | nindent 12 }}
            {{- end }}
          containers:
            {{- include "semel.etcdctl" (list . "status" $all "endpoint" "status" "--write-out=table") | nindent 12 }}
          {{- with .Values.etcd.tlsSecret }}
          volumes:
            - name: tls
              secret: { secretName: {{ quote . }}, defaultMode: 0440 }
          {{- end }}
{{- end }}
