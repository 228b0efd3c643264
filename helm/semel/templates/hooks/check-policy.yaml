{{- /*
Running replicas would reject a bad policy and carry on, but none could start again. A hook runs before
the ConfigMap changes, so this one carries the new policy in an annotation.
*/ -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "semel.metadata" (list . "check-policy" "-check-policy") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "semel.selector" (list . "check-policy") | nindent 8 }}
      annotations: {{- dict "policy" (include "semel.policy" .) | toYaml | nindent 8 }}
    spec:
      {{- include "semel.pod" (list . .Values) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "semel.container" (list . .Values.image) | nindent 10 }}
          {{- include "semel.jobResources" . | nindent 10 }}
          args: [check, /etc/semel/policy.toml]
          volumeMounts:
            - { name: policy, mountPath: /etc/semel, readOnly: true }
      volumes:
        - name: policy
          downwardAPI:
            items:
              - path: policy.toml
                fieldRef: { fieldPath: "metadata.annotations['policy']" }
