{{- if include "gpuwfq.wantsKind" (list . .Values.podMonitor.enabled "PodMonitor") -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuwfq.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "gpuwfq.labels" (list . .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{ include "gpuwfq.selector" . }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ quote .Values.podMonitor.interval }}
      scrapeTimeout: {{ quote .Values.podMonitor.scrapeTimeout }}
      # The dashboard and the alerts call a node by `instance`.
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
{{- end }}
