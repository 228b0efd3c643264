{{/*
Under Parallel, a rollout begins by stopping the last member, whatever the state of the others. This
fails an upgrade that would lose the quorum that way. Takes the root and the checksum of the new pods.
*/}}
{{- define "semel.etcd.guardQuorum" -}}
{{- $ := first . }}
{{- $name := include "semel.etcd.name" $ }}
{{- $running := lookup "apps/v1" "StatefulSet" $.Release.Namespace $name }}
{{- if and $running (not $.Values.etcd.riskQuorum) (ne (last .) (dig "metadata" "annotations" "checksum/member" "" $running)) }}
{{- $members := int $.Values.etcd.members }}
{{- $unready := list }}
{{- range $n := until $members }}
{{- $member := printf "%s-%d" $name $n }}
{{- $isReady := false }}
{{- range (lookup "v1" "Pod" $.Release.Namespace $member).status | default dict | dig "conditions" list }}
{{- $isReady = or $isReady (and (eq .type "Ready") (eq .status "True")) }}
{{- end }}
{{- if not $isReady }}
{{- $unready = append $unready $member }}
{{- end }}
{{- end }}
{{- $hasNoneToSpare := eq (len $unready) (div $members 2) }}
{{- if and $unready $hasNoneToSpare (not (has (printf "%s-%d" $name (sub $members 1)) $unready)) }}
{{- fail (print "this upgrade restarts etcd's members, and would lose the quorum while these are unready: " (join ", " $unready) ". Repair them first, or set etcd.riskQuorum=true") }}
{{- end }}
{{- end }}
{{- end }}
