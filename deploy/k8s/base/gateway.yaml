apiVersion: apps/v1
kind: Deployment
metadata:
  name: strokewise-gateway
spec:
  selector:
    matchLabels: { app: strokewise-gateway }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: strokewise-gateway }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      terminationGracePeriodSeconds: 60 # the pause before SIGTERM, then 20 s to drain
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: strokewise-gateway }
      containers:
        - name: main
          image: strokewise-gateway:0.4.0
          command: [strokewise, serve, --no-worker]
          env:
            - name: STROKEWISE_TRITON
              value: strokewise-triton:8001
            - name: STROKEWISE_WORKERS # a process uses one core at most
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
            - name: STROKEWISE_CONNECTION_AGE
              value: "20"
            - name: STROKEWISE_METRICS_PORT
              value: "9090"
            - name: STROKEWISE_WEB_PORT
              value: "8443"
            - name: STROKEWISE_WEB_HOST # add the name that browsers use, after a space
              value: strokewise-gateway strokewise-gateway.strokewise strokewise-gateway.strokewise.svc.cluster.local
            - name: STROKEWISE_TLS_CERT
              value: /tls/tls.crt
            - name: STROKEWISE_TLS_KEY
              value: /tls/tls.key
            - name: STROKEWISE_CLASSIFY_TOKEN
              valueFrom:
                secretKeyRef: { name: strokewise, key: classify-token }
            - name: STROKEWISE_INGEST_TOKEN
              valueFrom:
                secretKeyRef: { name: strokewise, key: ingest-token }
            - name: STROKEWISE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: strokewise, key: admin-token }
            - name: STROKEWISE_TRITON_TOKEN
              valueFrom:
                secretKeyRef: { name: strokewise, key: triton-token }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: https, containerPort: 8443 }
            - { name: metrics, containerPort: 9090 }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 3Gi }
          lifecycle:
            preStop: # until it has left the Service, and its connections have all aged out
              sleep: { seconds: 25 }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: strokewise-tls, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: strokewise-gateway
spec:
  selector: { app: strokewise-gateway }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: https, port: 8443, targetPort: https }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: strokewise-gateway
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: strokewise-gateway }
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: strokewise-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: strokewise-gateway }
