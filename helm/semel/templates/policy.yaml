apiVersion: v1
kind: ConfigMap
metadata: {{- include "semel.metadata" (list . "ledger" "-policy") | nindent 2 }}
data: {{- dict "policy.toml" (include "semel.policy" .) | toYaml | nindent 2 }}
