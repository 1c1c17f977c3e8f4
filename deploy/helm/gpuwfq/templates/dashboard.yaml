{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ print (include "gpuwfq.name" .) "-dashboard" | quote }}
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{ include "gpuwfq.labels" (list . .Values.dashboard.labels) }}
  annotations: {{ toJson .Values.dashboard.annotations }}
data:
  gpuwfq.json: {{ include "gpuwfq.text" (.Files.Get "files/dashboard.json") }}
{{- end }}
