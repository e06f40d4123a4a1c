{{- if .Values.site }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-site
  labels: {{- include "fabricprobe.labels" (list . "site") | nindent 4 }}
data:
  fabricprobe.toml: {{ .Values.site | quote }}
{{- end }}
