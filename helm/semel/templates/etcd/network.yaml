{{- if .Values.etcd.enabled -}}
apiVersion: v1
kind: Service
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  clusterIP: None
  {{- /* Members must find each other before any is ready. */}}
  publishNotReadyAddresses: true
  selector: {{- include "semel.selector" (list . "etcd") | nindent 4 }}
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
    - { name: metrics, port: 2381 }
{{- if .Values.etcd.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "semel.selector" (list . "etcd") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 2379 }]
      from:
        {{- range list "ledger" "etcd" "etcd-defrag" "backup" "restore" }}
        - podSelector:
            matchLabels: {{- include "semel.selector" (list $ .) | nindent 14 }}
        {{- end }}
    - ports: [{ port: 2380 }]
      from:
        - podSelector:
            matchLabels: {{- include "semel.selector" (list . "etcd") | nindent 14 }}
    {{- if .Values.monitoring.serviceMonitor }}
    {{- /* This port has only metrics and probes. */}}
    - ports: [{ port: 2381 }]
    {{- end }}
{{- end }}
{{- end }}
