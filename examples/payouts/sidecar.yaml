# An API with the gateway beside it. Set the two images, the ledger's URL and the token's Secret.
# It needs Kubernetes 1.30 or later for `preStop.sleep`. docs/guides/gateway.md says what to do before.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: payouts
spec:
  replicas: 2
  selector:
    matchLabels: { app: payouts }
  template:
    metadata:
      labels: { app: payouts }
    spec:
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        # It listens on 127.0.0.1:3000 only, so nothing reaches it but through the gateway.
        - name: api
          image: payouts
          # It must outlive the gateway's drain: 5 s and 40 s.
          lifecycle:
            preStop: { sleep: { seconds: 45 } }
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

        # An ordinary container: a native sidecar is stopped after the API, too late to drain.
        - name: gateway
          image: semel
          args:
            - gateway
            - --listen=0.0.0.0:8080
            - --ops-listen=0.0.0.0:9465
            - --upstream=http://127.0.0.1:3000
            - --ledger=http://semel:50051
            - --scope=auth:X-Account
            - --auth-url=http://127.0.0.1:3000/auth
            - --upstream-timeout=30s
            - --drain-timeout=40s
            - --max-buffered-bytes=67108864
          env:
            - name: SEMEL_TOKEN
              valueFrom:
                secretKeyRef: { name: semel-token, key: token }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: ops, containerPort: 9465 }
          livenessProbe:
            httpGet: { path: /livez, port: ops }
          readinessProbe:
            httpGet: { path: /readyz, port: ops }
          # Time for the Service to stop sending new connections.
          lifecycle:
            preStop: { sleep: { seconds: 5 } }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext: *restricted
---
apiVersion: v1
kind: Service
metadata:
  name: payouts
spec:
  selector: { app: payouts }
  ports:
    - { name: http, port: 80, targetPort: http }
