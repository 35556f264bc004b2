apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: main
          env:
            - name: STROKEWISE_DEVICE # without a usable GPU, the container exits
              value: cuda
            - name: NVIDIA_VISIBLE_DEVICES # the device plugin sets it to the allocated GPU
              $patch: delete
          resources: # each of the server's five processes loads torch and CUDA
            requests: { memory: 12Gi }
            limits: { memory: 16Gi, nvidia.com/gpu: 1 }
