{{- $isRestoring := (include "semel.backup" . | fromYaml).restore }}
{{- /* Each flag that takes a file from a Secret: that Secret, if any, and its key. */}}
{{- $files := dict
  "clients" (list (ternary (include "semel.tokenSecret" .) "" .Values.auth.enabled) "clients.toml")
  "tls-cert" (list .Values.tls.secret "tls.crt")
  "tls-key" (list .Values.tls.secret "tls.key")
  "tls-client-ca" (list .Values.tls.clientCaSecret "ca.crt")
  "encryption-keys" (list .Values.encryptionSecret "keys.txt")
-}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "semel.metadata" (list . "ledger" "") | nindent 2 }}
spec:
  {{- if $isRestoring }}
  replicas: 0
  {{- else if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- /* Replicas are replaced one at a time, so each takes its share of the rollout's time. */}}
  {{- $fewest := ternary .Values.autoscaling.minReplicas .Values.replicas .Values.autoscaling.enabled | max 1 }}
  minReadySeconds: {{ divf (include "semel.rolloutSeconds" .) $fewest | ceil | int }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "semel.selector" (list . "ledger") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "semel.selector" (list . "ledger") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "semel.pod" (list . .Values) | nindent 6 }}
      {{- include "semel.spread" (list . "ledger" .Values.spread) | nindent 6 }}
      serviceAccountName: {{ include "semel.name" . }}
      {{- /* After the drain, calls in flight get 20 s. */}}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 25 }}
      containers:
        - name: semel
          {{- include "semel.container" (list . .Values.image) | nindent 10 }}
          args:
            - serve
            - --listen={{ .Values.listenAddress }}:50051
            - --ops-listen={{ .Values.listenAddress }}:9464
            - --max-connection-age={{ .Values.maxConnectionAge }}
            - --drain-delay={{ .Values.drainSeconds }}s
            - --policy=/etc/semel/policy.toml
            {{- include "semel.store.flags" . | nindent 12 }}
            {{- if not .Values.auth.enabled }}
            - --allow-anonymous
            {{- end }}
            {{- include "semel.fileFlags" $files | trim | nindent 12 }}
          {{- with include "semel.store.env" . }}
          env: {{- trim . | nindent 12 }}
          {{- end }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: ops, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /livez, port: ops }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: ops }
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - { name: files, mountPath: /etc/semel, readOnly: true }
      volumes:
        - name: files
          projected:
            defaultMode: 0440
            sources:
              - configMap: { name: {{ include "semel.name" . }}-policy }
              {{- include "semel.fileSources" $files | trim | nindent 14 }}
              {{- include "semel.store.fileSources" . | trim | nindent 14 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "semel.metadata" (list . "ledger" "") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "semel.metadata" (list . "ledger" "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "semel.selector" (list . "ledger") | nindent 6 }}
