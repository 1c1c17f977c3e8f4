# It is in class training, on the network and on the GPU, as is every pod that no other rule names.
# In this namespace, the annotation `gpuwfq/class: interactive` would move it.
apiVersion: v1
kind: Pod
metadata:
  name: train
  namespace: research
spec:
  restartPolicy: OnFailure
  # What Pod Security's `restricted` asks of any pod.
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: train
      image: pytorch/pytorch
      command: [torchrun, --standalone, train.py]
      env:
        # The image has no account or home for this user.
        - { name: USER, value: trainer }
        - { name: HOME, value: /tmp }
      resources:
        limits: { nvidia.com/gpu: 1 }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
