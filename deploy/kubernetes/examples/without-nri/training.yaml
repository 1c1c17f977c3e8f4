# Its annotation puts it in class training, on the network and on the GPU.
# The init container, the command and the mounts stand in for NRI. The namespace must allow hostPath.
apiVersion: v1
kind: Pod
metadata:
  name: train
  namespace: research
  annotations:
    gpuwfq/class: training
spec:
  restartPolicy: OnFailure
  nodeSelector:
    gpuwfq/enabled: "true"
  initContainers:
    - name: gpuwfq
      image: gpuwfq:0.1.0 # where you pushed it
      command: [cp, /usr/bin/gpuwfq, /opt/gpuwfq/]
      volumeMounts:
        - { name: gpuwfq, mountPath: /opt/gpuwfq }
  containers:
    - name: train
      image: pytorch/pytorch
      command: [/opt/gpuwfq/gpuwfq, run, --]
      args: [torchrun, --standalone, train.py]
      env:
        # By this, `run` finds the pod's class.
        - name: GPUWFQ_POD_UID
          valueFrom: { fieldRef: { fieldPath: metadata.uid } }
      resources:
        limits: { nvidia.com/gpu: 1 }
      volumeMounts:
        - { name: gpuwfq, mountPath: /opt/gpuwfq, readOnly: true }
        - { name: policy, mountPath: /var/lib/gpuwfq, readOnly: true }
        - { name: classes, mountPath: /run/gpuwfq/pods, readOnly: true }
        - { name: weights, mountPath: /run/gpuwfq/control.1, readOnly: true }
        - { name: queue, mountPath: /run/gpuwfq/queue.1 }
  # Not the whole run folder, where root in a container could take the lock or change the weights.
  volumes:
    - name: gpuwfq
      emptyDir: {}
    - name: policy
      hostPath: { path: /var/lib/gpuwfq, type: Directory }
    - name: classes
      hostPath: { path: /run/gpuwfq/pods, type: DirectoryOrCreate }
    - name: weights
      hostPath: { path: /run/gpuwfq/control.1, type: File }
    - name: queue
      hostPath: { path: /run/gpuwfq/queue.1, type: File }
