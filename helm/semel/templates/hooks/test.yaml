{{- /* Reserves and commits one key through the Service, then replays it and checks each answer. */ -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "semel.metadata" (list . "test" "-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "semel.pod" (list . .Values) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "semel.container" (list . .Values.image) | nindent 6 }}
      {{- include "semel.jobResources" . | nindent 6 }}
      args:
        - bench
        - --namespace=helm-test
        - --clients=1
        - --operations=10
        - --replays=1
        - --duration=1m
        - --ledger=http{{ if .Values.tls.secret }}s{{ end }}://{{ include "semel.host" . }}:50051
        {{- if .Values.tls.secret }}
        - --ledger-ca=/etc/semel/ca.crt
        {{- end }}
      {{- if .Values.auth.enabled }}
      env:
        - name: SEMEL_TOKEN
          valueFrom:
            secretKeyRef: { name: {{ include "semel.tokenSecret" . | quote }}, key: token }
      {{- end }}
  {{- with .Values.tls.secret }}
      volumeMounts:
        - { name: ca, mountPath: /etc/semel, readOnly: true }
  volumes:
    - name: ca
      secret:
        secretName: {{ quote . }}
        items: [{ key: ca.crt, path: ca.crt }]
  {{- end }}
