{{- $monitor := .Values.monitor }}
{{- $name := printf "%s-monitor" .Release.Name }}
{{- $labels := include "fabricprobe.labels" (list . "monitor") }}
{{- if $monitor.enabled }}
{{- if $monitor.condition }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
  {{- if $monitor.cordon }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ $monitor.port | quote }}
        {{- if .Values.site }}
        checksum/site: {{ sha256sum .Values.site }}
        {{- end }}
    spec:
      {{- if $monitor.condition }}
      serviceAccountName: {{ $name }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      hostNetwork: {{ $monitor.hostNetwork }}
      {{- include "fabricprobe.placement" . | nindent 6 }}
      containers:
        - name: monitor
          {{- include "fabricprobe.image" . | nindent 10 }}
          args:
            - monitor
            - --interval={{ $monitor.interval }}
            - --listen=:{{ $monitor.port }}
            {{- if $monitor.condition }}
            - --condition={{ $monitor.condition }}
            {{- end }}
            {{- if $monitor.cordon }}
            - --cordon
            {{- end }}
            # These would judge this pod, and not its node.
            - --ignore=rdma.no-access,rdma.memlock,rdma.provider,gpu.no-access
            {{- range $monitor.args }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "fabricprobe.names" . | nindent 12 }}
            # It looks at every GPU, and takes none from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if not $monitor.hostNetwork }}
            - {name: FABRICPROBE_HOST_ROOT, value: /host}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $monitor.port }}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $monitor.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $monitor.privileged }}
            privileged: true
            {{- else }}
            capabilities: {drop: [ALL], add: {{ toJson $monitor.capabilities }}}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $monitor.hostNetwork }}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            {{- end }}
            {{- if .Values.site }}
            {{- include "fabricprobe.siteMount" . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 64Mi}}
        {{- if not $monitor.hostNetwork }}
        - {name: sys, hostPath: {path: /sys}}
        - {name: proc, hostPath: {path: /proc}}
        {{- end }}
        {{- if .Values.site }}
        {{- include "fabricprobe.siteVolume" . | nindent 8 }}
        {{- end }}
{{- end }}
