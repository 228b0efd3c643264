{{- $postgres := include "semel.postgres" . | fromYaml }}
{{- $etcd := .Values.externalEtcd }}
{{- if .Values.etcd.enabled }}
{{- $etcd = dict "endpoints" (list (include "semel.etcd.endpoints" .)) "prefix" "/semel" "quota" .Values.etcd.quota "caSecret" .Values.etcd.tlsSecret "certSecret" .Values.etcd.tlsSecret }}
{{- end }}
{{- /* Each flag that takes a file from a Secret: that Secret, if any, and its key. */}}
{{- $files := dict
  "clients" (list (ternary (include "semel.tokenSecret" .) "" .Values.auth.enabled) "clients.toml")
  "tls-cert" (list .Values.tls.secret "tls.crt")
  "tls-key" (list .Values.tls.secret "tls.key")
  "tls-client-ca" (list .Values.tls.clientCaSecret "ca.crt")
  "encryption-keys" (list .Values.encryptionSecret "keys.txt")
  "etcd-ca" (list $etcd.caSecret "ca.crt")
  "etcd-cert" (list $etcd.certSecret "tls.crt")
  "etcd-key" (list $etcd.certSecret "tls.key")
}}
{{- /* The same for the variables by which PostgreSQL's clients find their certificates. */}}
{{- $postgresFiles := dict
  "PGSSLROOTCERT" (list $postgres.caSecret "ca.crt")
  "PGSSLCERT" (list $postgres.certSecret "tls.crt")
  "PGSSLKEY" (list $postgres.certSecret "tls.key")
-}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "semel.metadata" (list . "ledger" "") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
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
            {{- if $postgres.urlSecret }}
            - --postgres-schema={{ $postgres.schema }}
            {{- with $postgres.quota }}
            - --postgres-quota-bytes={{ include "semel.bytes" . }}
            {{- end }}
            {{- else }}
            - {{ print "--etcd=" (join "," $etcd.endpoints) | quote }}
            - {{ print "--etcd-prefix=" $etcd.prefix | quote }}
            {{- with $etcd.quota }}
            - --etcd-quota-bytes={{ include "semel.bytes" . }}
            {{- end }}
            {{- end }}
            {{- if not .Values.auth.enabled }}
            - --allow-anonymous
            {{- end }}
            {{- range $flag, $file := $files }}
            {{- if first $file }}
            - --{{ $flag }}=/etc/semel/{{ $flag }}
            {{- end }}
            {{- end }}
          {{- if or $postgres.urlSecret $etcd.userSecret .Values.env }}
          env:
            {{- with $postgres.urlSecret }}
            - name: SEMEL_POSTGRES
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: {{ quote $postgres.urlKey }} }
            {{- end }}
            {{- if $postgres.caSecret }}
            - { name: PGSSLMODE, value: verify-full }
            {{- end }}
            {{- range $variable, $file := $postgresFiles }}
            {{- if first $file }}
            - { name: {{ $variable }}, value: /etc/semel/{{ $variable }} }
            {{- end }}
            {{- end }}
            {{- with $etcd.userSecret }}
            - name: SEMEL_ETCD_USER
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: username }
            - name: SEMEL_ETCD_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: password }
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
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
              {{- range $name, $file := merge (dict) $files $postgresFiles }}
              {{- with first $file }}
              - secret:
                  name: {{ quote . }}
                  items: [{ key: {{ last $file }}, path: {{ $name }} }]
              {{- end }}
              {{- end }}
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
