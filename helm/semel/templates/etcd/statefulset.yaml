{{- if .Values.etcd.enabled }}
{{- $etcd := .Values.etcd -}}
{{- /* Read only by a member with an empty volume. Apart from the pods, so a change restarts none. */ -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
data:
  ETCD_INITIAL_CLUSTER: {{ include "semel.etcd.peers" . | quote }}
  ETCD_INITIAL_CLUSTER_STATE: {{ $etcd.initialClusterState }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  replicas: {{ $etcd.members }}
  serviceName: {{ include "semel.etcd.name" . }}
  {{- /* No member is ready without a quorum, so they must start together. */}}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "semel.selector" (list . "etcd") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "semel.selector" (list . "etcd") | nindent 8 }}
      {{- with $etcd.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "semel.pod" (list . $etcd) | nindent 6 }}
      {{- include "semel.spread" (list . "etcd" $etcd.spread) | nindent 6 }}
      containers:
        - name: etcd
          {{- include "semel.container" (list . $etcd.image) | nindent 10 }}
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
            {{- include "semel.etcdctl.env" (list . (include "semel.etcd.url" (list . "$(POD)" 2379))) | nindent 12 }}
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
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{- toYaml $etcd.resources | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
      {{- with $etcd.tlsSecret }}
            - { name: tls, mountPath: /etc/etcd, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
      {{- end }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $etcd.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $etcd.volume.size }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "semel.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "semel.selector" (list . "etcd") | nindent 6 }}
{{- end }}
