{{- define "fabricprobe.image" -}}
image: {{ required "set image to where you pushed the archive of `make image`" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- end }}

{{/* Takes the context and a component's name. */}}
{{- define "fabricprobe.labels" -}}
app.kubernetes.io/name: fabricprobe
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* With these, findings name the node and the pod. */}}
{{- define "fabricprobe.names" -}}
- {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
{{- end }}

{{- define "fabricprobe.placement" -}}
enableServiceLinks: false
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "runtimeClassName" "imagePullSecrets" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fabricprobe.siteVolume" -}}
- {name: site, configMap: {name: {{ .Release.Name }}-site}}
{{- end }}

{{- define "fabricprobe.siteMount" -}}
- {name: site, mountPath: /etc/fabricprobe.toml, subPath: fabricprobe.toml, readOnly: true}
{{- end }}

{{- define "fabricprobe.jobPod" -}}
restartPolicy: Never
automountServiceAccountToken: false
{{- if .Values.job.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{ include "fabricprobe.placement" . }}
{{- end }}

{{- define "fabricprobe.jobContainer" -}}
{{- $job := .Values.job -}}
{{- $limits := dict -}}
{{- if $job.rdmaResource }}{{ $_ := set $limits $job.rdmaResource (int $job.rdmaDevices) }}{{ end -}}
{{- if int $job.gpus }}{{ $_ := set $limits "nvidia.com/gpu" (int $job.gpus) }}{{ end -}}
resources:
  limits: {{- toYaml $limits | nindent 4 }}
securityContext:
  {{- merge (deepCopy $job.securityContext) (dict "allowPrivilegeEscalation" (eq (toString $job.securityContext.privileged) "true")) | toYaml | nindent 2 }}
{{- end }}
