# A pool of executors. docs/containers.md explains it. Set both `image` lines, then:
#
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl exec -i -n sandglass sandglass-0 -- sandglass rpc
apiVersion: v1
kind: Namespace
metadata:
  name: sandglass
  labels:
    # The lower levels forbid SYS_ADMIN.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: sandglass-policy, namespace: sandglass}
data:
  # Pods read it as they start: after a change, `kubectl rollout restart`.
  policy.toml: |
    slots = 32
---
# A StatefulSet for its stable names: a client comes back to the pod that has its files and jobs.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sandglass, namespace: sandglass}
spec:
  replicas: 2
  serviceName: sandglass
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: sandglass}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandglass}
      annotations:
        kubectl.kubernetes.io/default-container: executor
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        prometheus.io/path: /metrics.txt
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: executor
          image: localhost/sandglass:0.2.0
          # An emptyDir starts as writable by all.
          command: [sh, -c, chmod 700 /var/lib/sandglass && exec sandglassd]
          securityContext:
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # Add BPF and PERFMON for the eBPF sampler.
              add: [CHOWN, DAC_OVERRIDE, KILL, NET_ADMIN, SETGID, SETPCAP, SETUID, SYS_ADMIN,
                    SYS_CHROOT, SYS_PTRACE]
            # The defaults refuse io_uring and mounts. Jobs get Sandglass's own filter.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          # It runs a job, so a pod that can build no sandbox never becomes ready.
          startupProbe:
            exec:
              command: [sandglass, doctor, --socket, /run/sandglass/sandglass.sock]
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 24
          # It also saves the metrics, or removes them so that a scrape fails too.
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - >-
                  cd /metrics && timeout 8 sandglass status --prometheus >.new
                  && chmod 644 .new && mv .new metrics.txt || { rm -f /metrics/metrics.txt; exit 1; }
            periodSeconds: 10
            timeoutSeconds: 15
          # A restart cancels every job, so it takes two minutes of silence.
          livenessProbe:
            exec:
              command: [sandglass, status]
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: state, mountPath: /var/lib/sandglass}
            - {name: metrics, mountPath: /metrics}
            # As one file: the daemon refuses a policy in a folder that others could write.
            - {name: policy, mountPath: /etc/sandglass/policy.toml, subPath: policy.toml}
        # The only process that listens. It serves one file, and cannot reach the daemon.
        - name: metrics
          image: localhost/sandglass:0.2.0
          command: [sh, -c, "trap exit TERM; busybox httpd -f -p 9464 -h /metrics & wait $!"]
          ports:
            - {name: metrics, containerPort: 9464}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: metrics, mountPath: /metrics, readOnly: true}
      volumes:
        - {name: work, emptyDir: {}}
        - {name: state, emptyDir: {}}
        - {name: metrics, emptyDir: {}}
        - {name: policy, configMap: {name: sandglass-policy}}
---
apiVersion: v1
kind: Service
metadata:
  name: sandglass
  namespace: sandglass
  labels: {app.kubernetes.io/name: sandglass}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: sandglass}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
# Only scrapes come in, and nothing goes out: a job with network `host` has the pod's network.
# Add egress rules for what your jobs may reach, and for DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sandglass, namespace: sandglass}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sandglass}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: metrics}]
---
# Bind this to your agent hosts. It makes them root in these pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandglass-client, namespace: sandglass}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
