# Its namespace puts it in class serving, on the network and on the GPU. Nothing here is for gpuwfq.
apiVersion: v1
kind: Pod
metadata:
  name: vllm
  namespace: serving
  labels:
    app: vllm
spec:
  # What Pod Security's `restricted` asks of any pod.
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: vllm
      image: vllm/vllm-openai
      command: [vllm, serve, MODEL, --gpu-memory-utilization, "0.4"]
      env:
        # The image has no account or home for this user.
        - { name: USER, value: vllm }
        - { name: HOME, value: /tmp }
      resources:
        limits: { nvidia.com/gpu: 1 }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
