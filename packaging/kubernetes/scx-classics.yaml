# A scheduler on each node that has the label scx-classics=on. See docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: scx-classics
  labels:
    # The stricter levels allow neither CAP_BPF nor a hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: scx-classics
  namespace: scx-classics
data:
  # Settings and rules belong to a policy, so each has its file.
  eevdf.toml: |
    # [[rule]]
    # match = "pod=prod/api-*"
    # latency = "500us"
  fdl.toml: |
    [[rule]]
    match = "pod=*/*"
    guaranteed_shares = "request"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: scx-classics
  namespace: scx-classics
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: scx-classics
  # A node has one scheduler at a time, so the old pod goes before the new one comes.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  # The kernel takes up to 45 s to find a stall, and a rollout should stop at the first.
  minReadySeconds: 60
  template:
    metadata:
      labels:
        app.kubernetes.io/name: scx-classics
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9815"
    spec:
      nodeSelector:
        scx-classics: "on"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: scheduler
          image: localhost/scx-classics:0.1.0
          command:
            - scx_$(POLICY)
            - --config=/etc/scx-classics/$(POLICY).toml
            - --watch-config
            - --metrics-listen=0.0.0.0:9815
          env:
            - name: POLICY
              value: eevdf
          ports:
            - name: metrics
              containerPort: 9815
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_NICE]
          # No limits. BPF's memory for each task of the node is charged to this container.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            exec: &status
              command: [scx-classics, status]
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 150
          readinessProbe:
            exec: *status
            periodSeconds: 10
            timeoutSeconds: 15
            failureThreshold: 1
          # Patient enough for the restart after CPU hotplug.
          livenessProbe:
            exec: *status
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/scx-classics, readOnly: true}
            # In place of the container's own part of the tree.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
            - {name: sockets, mountPath: /run}
            - {name: ejections, mountPath: /var/lib/scx-classics}
      volumes:
        - {name: config, configMap: {name: scx-classics}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: pod-names, hostPath: {path: /var/log/pods, type: Directory}}
        - {name: container-names, hostPath: {path: /var/log/containers, type: Directory}}
        - {name: sockets, emptyDir: {medium: Memory}}
        - {name: ejections, emptyDir: {}}
