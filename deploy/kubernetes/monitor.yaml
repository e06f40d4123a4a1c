# Made from the chart by deploy/kubernetes/render. Put your image in place of registry.example/fabricprobe:VERSION.
# First: kubectl create namespace fabricprobe
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fabricprobe-monitor
  namespace: fabricprobe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fabricprobe-monitor
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fabricprobe-monitor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fabricprobe-monitor}
subjects:
  - {kind: ServiceAccount, name: fabricprobe-monitor, namespace: fabricprobe}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fabricprobe-monitor
  namespace: fabricprobe
  labels:
    app.kubernetes.io/name: fabricprobe
    app.kubernetes.io/instance: "fabricprobe"
    app.kubernetes.io/component: monitor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fabricprobe
      app.kubernetes.io/instance: "fabricprobe"
      app.kubernetes.io/component: monitor
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fabricprobe
        app.kubernetes.io/instance: "fabricprobe"
        app.kubernetes.io/component: monitor
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "18527"
    spec:
      serviceAccountName: fabricprobe-monitor
      hostNetwork: true
      enableServiceLinks: false
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      containers:
        - name: monitor
          image: "registry.example/fabricprobe:VERSION"
          imagePullPolicy: IfNotPresent
          args:
            - monitor
            - --interval=1m
            - --listen=:18527
            - --condition=FabricProblem
            # These would judge this pod, and not its node.
            - --ignore=rdma.no-access,rdma.memlock,rdma.provider,gpu.no-access
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            # It looks at every GPU, and takes none from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: 18527}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: ["SYS_ADMIN","SYSLOG","NET_ADMIN"]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
