{{- $preflight := .Values.preflight }}
{{- $labels := include "fabricprobe.labels" (list . "preflight") }}
{{- if $preflight.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-preflight
  labels: {{- $labels | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with .Values.job.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "fabricprobe.jobPod" . | nindent 6 }}
      initContainers:
        # It has the job's resources and securityContext, so that it meets what the job will.
        - name: fabricprobe
          {{- include "fabricprobe.image" . | nindent 10 }}
          args:
            {{- range $preflight.args }}
            - {{ quote . }}
            {{- end }}
            - --termination-log=/dev/termination-log
          env: {{- include "fabricprobe.names" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "fabricprobe.jobContainer" . | nindent 10 }}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            {{- if .Values.site }}
            {{- include "fabricprobe.siteMount" . | nindent 12 }}
            {{- end }}
      containers:
        - name: job
          image: {{ default .Values.image $preflight.image | quote }}
          command: {{ toJson $preflight.command }}
          {{- include "fabricprobe.jobContainer" . | nindent 10 }}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
        {{- if .Values.site }}
        {{- include "fabricprobe.siteVolume" . | nindent 8 }}
        {{- end }}
{{- end }}
