# For the pods that use the database. Each migrates it first, which is safe to do at once.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: migrate
          image: strokewise-gateway:0.4.0
          command: [strokewise, migrate, --wait, "120", --data-dir, /data/store]
          env:
            - &database
              name: STROKEWISE_DATABASE
              valueFrom:
                secretKeyRef: { name: strokewise, key: database-url }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
      containers:
        - name: main
          env:
            - *database
