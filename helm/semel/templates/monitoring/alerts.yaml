{{- if .Values.monitoring.alerts }}
{{- $ledger := printf "namespace=%q, job=\"%s-headless\"" .Release.Namespace (include "semel.name" .) -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "semel.metadata" (list . "monitoring" "") | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: semel
      rules:
        - alert: SemelDown
          expr: absent(semel_file_rejected{ {{- $ledger -}} })
          for: 2m
          labels: { severity: critical }
          annotations: { summary: No replica is being scraped. }
        {{- range $severity, $share := dict "warning" 0.7 "critical" 0.85 }}
        - alert: SemelStoreFilling
          expr: max by (namespace, job) (semel_store_used_bytes{ {{- $ledger -}} } / semel_store_quota_bytes{ {{- $ledger -}} }) > {{ $share }}
          for: 5m
          labels: { severity: {{ $severity }} }
          annotations: { summary: The store is nearing the size at which new keys are refused. }
        {{- end }}
        - alert: SemelAbandonedRecords
          expr: max by (namespace, job) (semel_records_abandoned{ {{- $ledger -}} }) > 0
          for: 15m
          labels: { severity: warning }
          annotations: { summary: "Some work may or may not have happened: semel list --state abandoned" }
        - alert: SemelCallsFailing
          expr: sum by (namespace, job, outcome) (rate(semel_calls_total{ {{- $ledger }}, outcome=~"STORE_UNAVAILABLE|OVERLOADED|LEDGER_FULL|UNREADABLE_RECORD"}[2m])) > 0
          for: 5m
          labels: { severity: critical }
          annotations: { summary: "Calls keep failing with {{ `{{ $labels.outcome }}` }}." }
        - alert: SemelOverloaded
          expr: sum by (namespace, job) (rate(semel_rejections_total{ {{- $ledger }}, reason="OVERLOADED"}[2m])) > 0
          for: 5m
          labels: { severity: warning }
          annotations: { summary: Replicas keep turning calls away for lack of room. }
        - alert: SemelFileRejected
          expr: max by (namespace, job, file) (semel_file_rejected{ {{- $ledger -}} }) > 0
          for: 2m
          labels: { severity: critical }
          annotations: { summary: "The {{ `{{ $labels.file }}` }} file is bad, so a replica that restarts will fail." }
        {{- if (.Values.externalPostgres).urlSecret }}
        - alert: SemelPostgresMayLoseKeys
          expr: min by (namespace, job) (semel_postgres_durable{ {{- $ledger -}} }) == 0
          for: 5m
          labels: { severity: critical }
          annotations: { summary: "A crash or a failover of PostgreSQL would lose keys: semel doctor" }
        - alert: SemelPostgresPurgeBehind
          expr: max by (namespace, job) (semel_postgres_unpurged_leases{ {{- $ledger -}} }) > 1000
          for: 15m
          labels: { severity: warning }
          annotations: { summary: Expired records are not being removed as fast as they expire. }
        {{- end }}
        {{- $backup := include "semel.backup" . | fromYaml }}
        {{- if $backup.enabled }}
        {{- $cronJob := printf "{namespace=%q, cronjob=\"%s-backup\"}" .Release.Namespace (include "semel.name" .) }}
        {{- /* Until the first backup, the age is the CronJob's. Without kube-state-metrics, it is endless. */}}
        - alert: SemelBackupTooOld
          expr: time() - (max(kube_cronjob_status_last_successful_time{{ $cronJob }}) or max(kube_cronjob_created{{ $cronJob }}) or vector(0)) > {{ include "semel.seconds" $backup.maxAge }}
          for: 10m
          labels: { severity: warning, namespace: {{ quote .Release.Namespace }}, cronjob: {{ include "semel.name" . }}-backup }
          annotations: { summary: "No backup is known to have succeeded in the last {{ $backup.maxAge }}." }
        {{- end }}
        {{- if .Values.etcd.enabled }}
        {{- $members := printf "etcd_server_has_leader{namespace=%q, job=%q}" .Release.Namespace (include "semel.etcd.name" .) }}
        - alert: SemelEtcdMemberDown
          expr: sum by (namespace, job) ({{ $members }}) < {{ .Values.etcd.members }} or absent({{ $members }})
          for: 5m
          labels: { severity: critical }
          annotations: { summary: An etcd member is down or has no leader. }
        {{- end }}
{{- end }}
