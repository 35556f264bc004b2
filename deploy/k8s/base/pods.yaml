# What every Deployment's pods have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables would begin with STROKEWISE_, like our own
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: main
          env:
            - name: STROKEWISE_HOST
              value: 0.0.0.0
            - name: STROKEWISE_HEALTH_PORT
              value: "8086"
            - name: STROKEWISE_LOG_FORMAT
              value: json
            - name: STROKEWISE_DATA_DIR
              value: /data/store
            - name: STROKEWISE_CACHE
              value: /data/cache
            - name: STROKEWISE_DEVICE
              value: cpu
            - name: NVIDIA_VISIBLE_DEVICES # NVIDIA's image sets `all`, which exposes the node's GPUs
              value: void
            - name: STROKEWISE_THREADS # or it would start one for each of the node's cores
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
          startupProbe:
            grpc: { port: 8086, service: liveness }
            periodSeconds: 2
            failureThreshold: 150
            timeoutSeconds: 5
          readinessProbe:
            grpc: { port: 8086, service: readiness }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            grpc: { port: 8086, service: liveness }
            periodSeconds: 10
            timeoutSeconds: 8
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
