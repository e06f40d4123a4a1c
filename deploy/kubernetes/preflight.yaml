# Made from the chart by deploy/kubernetes/render. Put your image in place of registry.example/fabricprobe:VERSION.
# Copy the init container into your own job.
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fabricprobe-preflight
  labels:
    app.kubernetes.io/name: fabricprobe
    app.kubernetes.io/instance: "fabricprobe"
    app.kubernetes.io/component: preflight
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fabricprobe
        app.kubernetes.io/instance: "fabricprobe"
        app.kubernetes.io/component: preflight
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      initContainers:
        # It has the job's resources and securityContext, so that it meets what the job will.
        - name: fabricprobe
          image: "registry.example/fabricprobe:VERSION"
          imagePullPolicy: IfNotPresent
          args:
            - "node"
            - --termination-log=/dev/termination-log
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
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
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: job
          image: "registry.example/fabricprobe:VERSION"
          command: ["fabricprobe","version"]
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
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
