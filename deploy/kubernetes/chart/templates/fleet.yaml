{{- $fleet := .Values.fleet }}
{{- $name := printf "%s-fleet" .Release.Name }}
{{- $labels := include "fabricprobe.labels" (list . "fleet") }}
{{- if int $fleet.nodes }}
{{- if not $fleet.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
stringData:
  token: {{ randAlphaNum 48 | quote }}
---
{{- end }}
# It gives rank 0 a name in the cluster's DNS.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  completionMode: Indexed
  # JOB_COMPLETIONS, below, must be the same number.
  completions: {{ int $fleet.nodes }}
  parallelism: {{ int $fleet.nodes }}
  # A pod that fails is not started again, and does not end the others.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: {{ int $fleet.deadlineSeconds }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with .Values.job.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      subdomain: {{ $name }}
      {{- include "fabricprobe.jobPod" . | nindent 6 }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: fabricprobe, app.kubernetes.io/component: fleet}
      containers:
        - name: fleet
          {{- include "fabricprobe.image" . | nindent 10 }}
          args:
            - fleet
            - --progress
            - --join-wait={{ $fleet.joinWait }}
            - --termination-log=/dev/termination-log
            {{- range $fleet.args }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "fabricprobe.names" . | nindent 12 }}
            - {name: JOB_COMPLETIONS, value: "{{ int $fleet.nodes }}"}
            - {name: JOB_UID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}}
            - {name: MASTER_ADDR, value: {{ $name }}-0.{{ $name }}}
            - {name: FABRICPROBE_TOKEN, valueFrom: {secretKeyRef: {name: {{ default $name $fleet.existingSecret }}, key: token}}}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "fabricprobe.jobContainer" . | nindent 10 }}
      {{- if .Values.site }}
          volumeMounts: {{- include "fabricprobe.siteMount" . | nindent 12 }}
      volumes: {{- include "fabricprobe.siteVolume" . | nindent 8 }}
      {{- end }}
{{- end }}
