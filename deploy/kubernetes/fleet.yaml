# Made from the chart by deploy/kubernetes/render. Put your image in place of registry.example/fabricprobe:VERSION.
# First: kubectl create secret generic fabricprobe-fleet --from-literal=token=$(openssl rand -hex 24)
---
# It gives rank 0 a name in the cluster's DNS.
apiVersion: v1
kind: Service
metadata:
  name: fabricprobe-fleet
  labels:
    app.kubernetes.io/name: fabricprobe
    app.kubernetes.io/instance: "fabricprobe"
    app.kubernetes.io/component: fleet
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: fabricprobe
    app.kubernetes.io/instance: "fabricprobe"
    app.kubernetes.io/component: fleet
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fabricprobe-fleet
  labels:
    app.kubernetes.io/name: fabricprobe
    app.kubernetes.io/instance: "fabricprobe"
    app.kubernetes.io/component: fleet
spec:
  completionMode: Indexed
  # JOB_COMPLETIONS, below, must be the same number.
  completions: 2
  parallelism: 2
  # A pod that fails is not started again, and does not end the others.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fabricprobe
        app.kubernetes.io/instance: "fabricprobe"
        app.kubernetes.io/component: fleet
    spec:
      subdomain: fabricprobe-fleet
      restartPolicy: Never
      automountServiceAccountToken: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: fabricprobe, app.kubernetes.io/component: fleet}
      containers:
        - name: fleet
          image: "registry.example/fabricprobe:VERSION"
          imagePullPolicy: IfNotPresent
          args:
            - fleet
            - --progress
            - --join-wait=5m
            - --termination-log=/dev/termination-log
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: JOB_COMPLETIONS, value: "2"}
            - {name: JOB_UID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}}
            - {name: MASTER_ADDR, value: fabricprobe-fleet-0.fabricprobe-fleet}
            - {name: FABRICPROBE_TOKEN, valueFrom: {secretKeyRef: {name: fabricprobe-fleet, key: token}}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              rdma/rdma_shared_device_a: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - IPC_LOCK
              - SYS_NICE
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
