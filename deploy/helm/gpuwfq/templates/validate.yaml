{{- if .Values.validation.hook }}
{{- $name := print (include "gpuwfq.name" .) "-validate" | quote -}}
# A hook runs before the release's own ConfigMap changes, so it has a copy of the policy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "gpuwfq.labels" (list . nil) }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policy.toml: {{ include "gpuwfq.text" .Values.policy }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "gpuwfq.labels" (list . nil) }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # A Job that failed stays for a day, with its log.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      # Not the agent's labels, which the DaemonSet and the PodMonitor select.
      labels:
        app.kubernetes.io/name: gpuwfq-validate
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.validation.nodeSelector }}
      tolerations: {{ toJson .Values.validation.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: validate
          image: {{ include "gpuwfq.image" . }}
          imagePullPolicy: {{ toJson .Values.image.pullPolicy }}
          args:
            - validate
            - /etc/gpuwfq/policy.toml
            {{- with .Values.validation.gpuModel }}
            - --gpu-model
            - {{ quote . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: policy, mountPath: /etc/gpuwfq, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: {{ $name }} }
{{- end }}
