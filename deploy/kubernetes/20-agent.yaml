apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuwfq
  namespace: gpuwfq
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuwfq
  minReadySeconds: 30
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuwfq
    spec:
      serviceAccountName: gpuwfq
      # Label nodes one at a time to roll it out.
      nodeSelector:
        gpuwfq/enabled: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The driver lists only the GPU processes of the caller's PID namespace.
      hostPID: true
      # Unless NVIDIA's is the default runtime:
      # runtimeClassName: nvidia
      containers:
        - name: agent
          image: gpuwfq:0.1.0 # where you pushed it
          # To be scraped from off the node, listen on $(NODE_IP):9746 and drop the probes' host.
          args:
            - agent
            - --policy
            - /etc/gpuwfq/policy.toml
            - --confirm-within
            - 2m
            - --listen
            - "127.0.0.1:9746"
            - --nri
            - /var/run/nri/nri.sock # leave it out for a runtime without NRI
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            # NVML on every GPU, without taking one from the device plugin.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
            # For a policy with `mig` keys, add these two and `privileged: true`.
            # - { name: NVIDIA_MIG_CONFIG_DEVICES, value: all }
            # - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # For qdiscs; for opening the marker by its id; for loading it without the kernel's 20 MB of BTF.
              add: [NET_ADMIN, SYS_ADMIN, SYS_CHROOT]
          resources:
            requests: { cpu: 20m, memory: 64Mi }
            limits: { memory: 256Mi }
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: 9746, path: /healthz }
            periodSeconds: 30
            failureThreshold: 10
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: 9746, path: /readyz }
            periodSeconds: 5
          volumeMounts:
            - { name: policy, mountPath: /etc/gpuwfq, readOnly: true }
            # These two have the host's paths, since the agent tells the runtime to mount from them.
            - { name: state, mountPath: /var/lib/gpuwfq }
            - { name: run, mountPath: /run/gpuwfq }
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            # The folder and not the socket, which the runtime makes anew when it restarts.
            - { name: nri, mountPath: /var/run/nri, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: gpuwfq-policy }
        - name: state
          hostPath: { path: /var/lib/gpuwfq, type: DirectoryOrCreate }
        - name: run
          hostPath: { path: /run/gpuwfq, type: DirectoryOrCreate }
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        - name: nri
          hostPath: { path: /var/run/nri, type: DirectoryOrCreate }
