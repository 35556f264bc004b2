apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: strokewise-postgres
spec:
  serviceName: strokewise-postgres
  selector:
    matchLabels: { app: strokewise-postgres }
  template:
    metadata:
      labels: { app: strokewise-postgres }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # the image's `postgres`
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      # Each major version has its own data directory. These run before the server, where no probe
      # limits their time, and are safe to interrupt.
      initContainers:
        - name: dump # a PostgreSQL 17 directory, if there is no newer one
          image: postgres:17.12-bookworm
          command:
            - bash
            - -euc
            - |
              if [ -d "$OLD_PGDATA" ] && [ ! -d "$PGDATA" ]; then
                chmod 700 "$OLD_PGDATA"
                rm -f "$OLD_PGDATA/postmaster.pid" # its process ID is from another container
                pg_ctl start -D "$OLD_PGDATA" --timeout=3600 --options "-h '' -k $PGHOST"
                trap 'pg_ctl stop -D "$OLD_PGDATA" --timeout=3600' EXIT
                pg_dump --format=custom --file="$PGDATA.dump" strokewise
              fi
          env: &env
            - name: PGDATA
              value: /data/postgres-19
            - name: OLD_PGDATA
              value: /data/postgres
            - name: PGHOST
              value: /var/run/postgresql
            - name: PGUSER
              value: postgres
            - name: STROKEWISE_PASSWORD
              valueFrom:
                secretKeyRef: { name: strokewise, key: postgres-password }
          resources: &resources
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext: &security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts: &mounts
            - { name: data, mountPath: /data }
            - { name: socket, mountPath: /var/run/postgresql }
            - { name: tmp, mountPath: /tmp }
            - { name: shm, mountPath: /dev/shm }
        - name: initialize
          image: &image postgres:19.0-trixie
          # Not the image's own script, which would make strokewise a superuser. The superuser here
          # has no password, and so can connect only from inside the pod.
          command:
            - bash
            - -euc
            - |
              if [ ! -d "$PGDATA" ]; then
                new=$PGDATA.new
                rm -rf "$new"
                initdb "$new" --username=postgres --encoding=UTF8 --auth-local=trust --auth-host=scram-sha-256
                echo "host strokewise strokewise all scram-sha-256" >>"$new/pg_hba.conf"
                pg_ctl start -D "$new" --options "-h '' -k $PGHOST"
                psql --set=ON_ERROR_STOP=1 <<'SQL'
              \getenv password STROKEWISE_PASSWORD
              CREATE ROLE strokewise LOGIN PASSWORD :'password';
              CREATE DATABASE strokewise OWNER strokewise;
              SQL
                if [ -d "$OLD_PGDATA" ]; then
                  pg_restore --exit-on-error --dbname=strokewise "$PGDATA.dump"
                  vacuumdb --analyze-only strokewise
                fi
                pg_ctl stop -D "$new" --timeout=3600
                mv "$new" "$PGDATA"
              fi
              rm -f "$PGDATA.dump"
          env: *env
          resources: *resources
          securityContext: *security
          volumeMounts: *mounts
      containers:
        - name: main
          image: *image
          command:
            - bash
            - -euc
            - |
              chmod 700 "$PGDATA"
              exec postgres -h 0.0.0.0 -k "$PGHOST" -c max_connections=200 -c shared_buffers=256MB
          env: *env
          ports:
            - { name: postgres, containerPort: 5432 }
          resources: *resources
          securityContext: *security
          startupProbe:
            tcpSocket: { port: 5432 }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            exec:
              command: [pg_isready]
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe: # not pg_isready, which fails throughout a long recovery
            tcpSocket: { port: 5432 }
            periodSeconds: 10
          lifecycle:
            preStop: # on SIGTERM it would wait for every client to leave
              exec:
                command: [pg_ctl, stop, --mode=fast]
          volumeMounts: *mounts
      volumes:
        - name: socket
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: shm
          emptyDir: { medium: Memory, sizeLimit: 256Mi }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: strokewise-postgres
spec:
  selector: { app: strokewise-postgres }
  ports:
    - { name: postgres, port: 5432, targetPort: postgres }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: strokewise-postgres
spec:
  podSelector:
    matchLabels: { app: strokewise-postgres }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 5432 }]
      from:
        - podSelector:
            matchExpressions:
              - { key: app, operator: In, values: [strokewise-gateway, strokewise-worker] }
