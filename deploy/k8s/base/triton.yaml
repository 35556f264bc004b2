apiVersion: apps/v1
kind: Deployment
metadata:
  name: strokewise-triton
spec:
  selector:
    matchLabels: { app: strokewise-triton }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  # A pod is ready with its default model. This is the time for gateways to upload the live one.
  minReadySeconds: 90
  template:
    metadata:
      labels: { app: strokewise-triton }
    spec:
      terminationGracePeriodSeconds: 120
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: strokewise-triton }
      containers:
        - name: main
          image: strokewise-triton:0.4.0
          command: [python3, -P, -m, strokewise.services.triton_server]
          env:
            - name: STROKEWISE_TRITON_TOKEN
              valueFrom:
                secretKeyRef: { name: strokewise, key: triton-token }
          ports:
            - { name: grpc, containerPort: 8001 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 6Gi } # preparing the picture model takes 3 GB for a moment
          lifecycle:
            # An eviction does not wait for minReadySeconds. Gateways go on using a pod that has left
            # the Service, for as long as no other has the live model.
            preStop:
              sleep: { seconds: 90 }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: shm # the stages pass tensors through it, and the default 64 MB is too little
          emptyDir: { medium: Memory, sizeLimit: 1Gi }
---
# Headless, so that its name gives every pod's address and a gateway can spread batches over them.
apiVersion: v1
kind: Service
metadata:
  name: strokewise-triton
spec:
  clusterIP: None
  selector: { app: strokewise-triton }
  ports:
    - { name: grpc, port: 8001, targetPort: grpc }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: strokewise-triton
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: strokewise-triton }
  minReplicas: 2
  maxReplicas: 12
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: strokewise-triton
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: strokewise-triton }
