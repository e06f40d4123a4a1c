# docs/kubernetes.md says what each privilege buys.

# Where you pushed the archive that `make image` wrote. There is no public image.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The GPU nodes, such as {nvidia.com/gpu.present: "true"}.
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
# Such as nvidia, where that is not the default runtime. It brings NVIDIA's libraries.
runtimeClassName: ""

# The text of the site file: what to ignore, the fabric ports, and how many GPUs and ports to expect.
site: ""

# A DaemonSet that runs `fabricprobe monitor`.
monitor:
  enabled: true
  interval: 1m
  port: 18527
  # The node condition, which is True while the node fails. With "", the pod gets no access to the API.
  condition: FabricProblem
  # Cordon a node that fails twice in a row. Nothing uncordons it.
  cordon: false
  # For a runtime that withholds the GPUs or the host's files otherwise. Without it, the pod has only the capabilities.
  privileged: false
  # They read PCI config space, the kernel log and Ethernet transceivers. InfiniBand nodes can do without the last.
  capabilities: [SYS_ADMIN, SYSLOG, NET_ADMIN]
  # Without it, the pod mounts the host's /sys and /proc, and does without ARP settings, routing rules, QoS and transceivers.
  hostNetwork: true
  args: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}

# What the pods of fleet and preflight get. Give them what your jobs get, and they test what your jobs will meet.
job:
  # The resource of the RDMA device plugin. Where there is none, set it to "" and securityContext.privileged to true.
  rdmaResource: rdma/rdma_shared_device_a
  rdmaDevices: 1
  # With GPUs, their memory is tested too.
  gpus: 0
  # RoCE needs the NICs' interfaces: the host's network, or those that an annotation asks of Multus.
  hostNetwork: true
  annotations: {}
  securityContext:
    runAsUser: 0
    capabilities: {drop: [ALL], add: [IPC_LOCK, SYS_NICE]}
    readOnlyRootFilesystem: true
    seccompProfile: {type: RuntimeDefault}

# An Indexed Job that runs `fabricprobe fleet`, with one pod on each node.
fleet:
  # How many nodes to test. With 0 there is no Job.
  nodes: 0
  # A Secret of yours, with the key token. With "", the chart makes one.
  existingSecret: ""
  # It must cover scheduling and the pull of the image.
  joinWait: 5m
  deadlineSeconds: 1800
  args: []

# A Job whose init container checks the pod first. Copy that container into your own jobs.
preflight:
  enabled: false
  # Or [pair, --self, --quick], which also sends data through each NIC.
  args: [node]
  # The job itself. Without an image, it is fabricprobe's.
  image: ""
  command: [fabricprobe, version]
