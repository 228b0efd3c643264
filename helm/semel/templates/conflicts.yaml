{{- /* Values that the schema accepts one by one, and that cannot work together. */}}
{{- $v := .Values }}
{{- $external := $v.externalEtcd }}
{{- $hasExternalEtcd := or $external.endpoints $external.quota $external.caSecret $external.certSecret $external.userSecret (ne $external.prefix "/semel") }}
{{- $postgres := include "semel.postgres" . | fromYaml }}

{{- if and $v.auth.existingSecret $v.auth.clients }}
{{- fail "auth.existingSecret replaces auth.clients: move those entries into its clients.toml" }}
{{- end }}
{{- if and (not $v.auth.enabled) (or $v.auth.existingSecret $v.auth.clients $v.tls.clientCaSecret) }}
{{- fail "auth.existingSecret, auth.clients and tls.clientCaSecret need auth.enabled" }}
{{- end }}
{{- if and $v.tls.clientCaSecret (not $v.tls.secret) }}
{{- fail "tls.clientCaSecret needs tls.secret" }}
{{- end }}

{{- if $v.autoscaling.enabled }}
{{- if gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if not (($v.resources).requests).cpu }}
{{- fail "autoscaling needs resources.requests.cpu" }}
{{- end }}
{{- end }}

{{- if and $v.monitoring.alerts (not $v.monitoring.serviceMonitor) }}
{{- fail "monitoring.alerts needs monitoring.serviceMonitor, whose labels its rules select" }}
{{- end }}

{{- $backup := include "semel.backup" . | fromYaml }}
{{- if and $backup.restore (not $backup.enabled) }}
{{- fail "backup.restore needs backup.enabled" }}
{{- end }}
{{- if and $backup.existingClaim $backup.volume.storageClass }}
{{- fail "backup.existingClaim replaces backup.volume" }}
{{- end }}

{{- if $postgres.urlSecret }}
{{- if $v.etcd.enabled }}
{{- fail "externalPostgres needs etcd.enabled=false" }}
{{- end }}
{{- if or $hasExternalEtcd $v.etcd.tlsSecret }}
{{- fail "a release has one store: with externalPostgres, leave out externalEtcd and etcd.tlsSecret" }}
{{- end }}
{{- else if or $postgres.quota $postgres.caSecret $postgres.certSecret (ne $postgres.schema "semel") (ne $postgres.urlKey "url") }}
{{- fail "externalPostgres needs externalPostgres.urlSecret" }}
{{- else if $v.etcd.enabled }}
{{- if $hasExternalEtcd }}
{{- fail "externalEtcd needs etcd.enabled=false" }}
{{- end }}
{{- if le (include "semel.bytes" $v.etcd.volume.size | int64) (include "semel.bytes" $v.etcd.quota | mul 2) }}
{{- fail "etcd.volume.size must be over twice etcd.quota, since defragmenting copies the database" }}
{{- end }}
{{- /* etcd reads its peers once, so with new ones the restarted members would never meet again. */}}
{{- with lookup "v1" "ConfigMap" .Release.Namespace (include "semel.etcd.name" .) }}
{{- if ne .data.ETCD_INITIAL_CLUSTER (include "semel.etcd.peers" $) }}
{{- fail (print "etcd.members, clusterDomain and whether there is an etcd.tlsSecret are fixed at install, which gave " .data.ETCD_INITIAL_CLUSTER) }}
{{- end }}
{{- end }}
{{- else }}
{{- if not $external.endpoints }}
{{- fail "etcd.enabled=false needs externalEtcd.endpoints or externalPostgres.urlSecret" }}
{{- end }}
{{- if $v.etcd.tlsSecret }}
{{- fail "etcd.tlsSecret needs etcd.enabled: use externalEtcd.caSecret and externalEtcd.certSecret" }}
{{- end }}
{{- if and (or $external.caSecret $external.certSecret) (contains "http://" (join "," $external.endpoints)) }}
{{- fail "externalEtcd.caSecret and externalEtcd.certSecret need https:// endpoints" }}
{{- end }}
{{- end }}
