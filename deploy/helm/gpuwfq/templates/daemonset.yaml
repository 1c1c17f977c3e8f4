{{- if and .Values.disruptive .Values.confirmWithin }}
{{- include "gpuwfq.refuse" "a disruptive change cannot be rolled back; set confirmWithin to \"\" with it" }}
{{- end }}
{{- $name := include "gpuwfq.name" . }}
{{- $port := int .Values.metrics.port }}
{{- $isScraped := include "gpuwfq.wantsKind" (list . .Values.podMonitor.enabled "PodMonitor") }}
{{- $onNodeAddress := or .Values.metrics.onNodeAddress $isScraped }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if .Values.nodeByNode }}
{{- $_ := set $annotations "gpuwfq/policy-sha256" (sha256sum .Values.policy) }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "gpuwfq.labels" (list . nil) }}
spec:
  selector:
    matchLabels: {{ include "gpuwfq.selector" . }}
  minReadySeconds: 30
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ toJson .Values.maxUnavailable }}
  template:
    metadata:
      labels: {{ include "gpuwfq.labels" (list . .Values.podLabels) }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: {{ quote $name }}
      {{- range $key, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "runtimeClassName" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The driver lists only the GPU processes of the caller's PID namespace.
      hostPID: true
      containers:
        - name: agent
          image: {{ include "gpuwfq.image" . }}
          imagePullPolicy: {{ toJson .Values.image.pullPolicy }}
          args:
            - agent
            - --policy
            - /etc/gpuwfq/policy.toml
            {{- with .Values.confirmWithin }}
            - --confirm-within
            - {{ quote . }}
            {{- end }}
            {{- with .Values.disruptive }}
            - --disruptive
            - {{ join "," . | quote }}
            {{- end }}
            - --listen
            - "{{ if $onNodeAddress }}$(NODE_IP){{ else }}127.0.0.1{{ end }}:{{ $port }}"
            {{- if .Values.nri.enabled }}
            - --nri
            - {{ quote .Values.nri.socket }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            # NVML on every GPU, without taking one from the device plugin.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
            {{- if .Values.manageMig }}
            - { name: NVIDIA_MIG_CONFIG_DEVICES, value: all }
            - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
            {{- end }}
            {{- if ne .Values.stateDir "/var/lib/gpuwfq" }}
            - { name: GPUWFQ_STATE_DIR, value: {{ quote .Values.stateDir }} }
            {{- end }}
            {{- if ne .Values.runDir "/run/gpuwfq" }}
            - { name: GPUWFQ_RUN_DIR, value: {{ quote .Values.runDir }} }
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if $onNodeAddress }}
          ports:
            - { name: metrics, containerPort: {{ $port }} }
          {{- end }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if .Values.manageMig }}
            privileged: true
            {{- else }}
            capabilities:
              drop: [ALL]
              # For qdiscs; for opening the marker by its id; for loading it without the kernel's 20 MB of BTF.
              add: [NET_ADMIN, SYS_ADMIN, SYS_CHROOT]
            {{- end }}
          resources: {{ toJson .Values.resources }}
          livenessProbe:
            httpGet: { {{ if not $onNodeAddress }}host: 127.0.0.1, {{ end }}port: {{ $port }}, path: /healthz }
            periodSeconds: 30
            failureThreshold: 10
          readinessProbe:
            httpGet: { {{ if not $onNodeAddress }}host: 127.0.0.1, {{ end }}port: {{ $port }}, path: /readyz }
            periodSeconds: 5
          volumeMounts:
            {{- if .Values.nodeByNode }}
            # The kubelet never updates a subPath, so a running pod keeps the policy that it started with.
            - { name: policy, mountPath: /etc/gpuwfq/policy.toml, subPath: policy.toml, readOnly: true }
            {{- else }}
            - { name: policy, mountPath: /etc/gpuwfq, readOnly: true }
            {{- end }}
            # These two have the host's paths, since the agent tells the runtime to mount from them.
            - { name: state, mountPath: {{ quote .Values.stateDir }} }
            - { name: run, mountPath: {{ quote .Values.runDir }} }
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            {{- if .Values.nri.enabled }}
            # The folder and not the socket, which the runtime makes anew when it restarts.
            - { name: nri, mountPath: {{ dir .Values.nri.socket | quote }}, readOnly: true }
            {{- end }}
      volumes:
        - name: policy
          configMap: { name: {{ print $name "-policy" | quote }} }
        - name: state
          hostPath: { path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate }
        - name: run
          hostPath: { path: {{ quote .Values.runDir }}, type: DirectoryOrCreate }
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        {{- if .Values.nri.enabled }}
        - name: nri
          hostPath: { path: {{ dir .Values.nri.socket | quote }}, type: DirectoryOrCreate }
        {{- end }}
