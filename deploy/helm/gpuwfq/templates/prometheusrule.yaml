{{- if include "gpuwfq.wantsKind" (list . .Values.prometheusRule.enabled "PrometheusRule") -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpuwfq.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "gpuwfq.labels" (list . .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
