{{- /* Helm keeps a release in one Secret of 1 MiB, which holds the policy three times. */}}
{{- if gt (len .Values.policy) 262144 }}
{{- include "gpuwfq.refuse" "the policy is over the chart's limit of 256 KiB; use prefixes, port ranges and globs" }}
{{- end }}
{{- if .Values.validation.template }}
{{- include "gpuwfq.checkPolicy" . }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ print (include "gpuwfq.name" .) "-policy" | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "gpuwfq.labels" (list . nil) }}
data:
  policy.toml: {{ include "gpuwfq.text" .Values.policy }}
