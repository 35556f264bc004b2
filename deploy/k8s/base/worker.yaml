apiVersion: apps/v1
kind: Deployment
metadata:
  name: strokewise-worker
spec:
  replicas: 1 # as many as jobs should run at once
  selector:
    matchLabels: { app: strokewise-worker }
  strategy:
    type: Recreate # a job goes back to the queue, and the next pod resumes it
  template:
    metadata:
      labels: { app: strokewise-worker }
    spec:
      containers:
        - name: main
          image: strokewise-triton:0.4.0 # the image that has torch
          command: [strokewise, worker]
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 6Gi }
