{{/* The template of a member's pod. */}}
{{- define "semel.etcd.member" -}}
{{- $etcd := .Values.etcd -}}
metadata:
  labels: {{- include "semel.selector" (list . "etcd") | nindent 4 }}
  {{- with $etcd.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "semel.pod" (list . $etcd) | nindent 2 }}
  {{- include "semel.spread" (list . "etcd" $etcd.spread) | nindent 2 }}
  containers:
    - name: etcd
      {{- include "semel.container" (list . $etcd.image) | nindent 6 }}
      command: [/usr/local/bin/etcd]
      args:
        - --name=$(POD)
        - --data-dir=/var/lib/etcd/data
        - --listen-client-urls={{ include "semel.etcd.scheme" . }}://0.0.0.0:2379
        - --listen-peer-urls={{ include "semel.etcd.scheme" . }}://0.0.0.0:2380
        - --listen-metrics-urls=http://0.0.0.0:2381
        - --advertise-client-urls={{ include "semel.etcd.url" (list . "$(POD)" 2379) }}
        - --initial-advertise-peer-urls={{ include "semel.etcd.url" (list . "$(POD)" 2380) }}
        - --quota-backend-bytes={{ include "semel.bytes" $etcd.quota }}
        - --auto-compaction-mode=periodic
        - --auto-compaction-retention={{ $etcd.compaction }}
        - --snapshot-count={{ int $etcd.snapshotCount }}
        {{- if $etcd.tlsSecret }}
        {{- range list "" "peer-" }}
        - --{{ . }}cert-file=/etc/etcd/tls.crt
        - --{{ . }}key-file=/etc/etcd/tls.key
        - --{{ . }}trusted-ca-file=/etc/etcd/ca.crt
        - --{{ . }}client-cert-auth
        {{- end }}
        {{- end }}
      envFrom:
        - configMapRef: { name: {{ include "semel.etcd.name" . }} }
      env:
        - name: POD
          valueFrom:
            fieldRef: { fieldPath: metadata.name }
        {{- include "semel.etcdctl.env" (list . (include "semel.etcd.url" (list . "$(POD)" 2379))) | nindent 8 }}
      ports:
        - { name: client, containerPort: 2379 }
        - { name: peer, containerPort: 2380 }
        - { name: metrics, containerPort: 2381 }
      {{- /* /livez needs no quorum, but waits while a large database loads or is defragmented. */}}
      livenessProbe:
        httpGet: { path: /livez, port: metrics }
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 60
      {{- /* Unlike /health, neither probe fails under a NOSPACE alarm. */}}
      readinessProbe:
        httpGet: { path: /readyz, port: metrics }
        periodSeconds: 3
        timeoutSeconds: 3
        {{- /* The wait is here because many versions ignore minReadySeconds under Parallel, and drains always do. */}}
        successThreshold: {{ divf (include "semel.etcd.minReadySeconds" .) 3 | ceil | add1 }}
      resources: {{- toYaml $etcd.resources | nindent 8 }}
      volumeMounts:
        - { name: data, mountPath: /var/lib/etcd }
  {{- with $etcd.tlsSecret }}
        - { name: tls, mountPath: /etc/etcd, readOnly: true }
  volumes:
    - name: tls
      secret: { secretName: {{ quote . }}, defaultMode: 0440 }
  {{- end }}
{{- end }}
