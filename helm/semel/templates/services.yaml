{{- /* A proxy told of "grpc" would expect plain HTTP/2. */}}
{{- $protocol := ternary "grpc" "tls" (empty .Values.tls.secret) -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "semel.metadata" (list . "ledger" "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "semel.selector" (list . "ledger") | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ $protocol }} }
---
apiVersion: v1
kind: Service
metadata: {{- include "semel.metadata" (list . "ledger" "-headless") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "semel.selector" (list . "ledger") | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ $protocol }} }
    - { name: ops, port: 9464, targetPort: ops, appProtocol: http }
