{{- define "chainring.managerCount" -}}
{{ if .Values.etcd.urls }}{{ .Values.managers.count }}{{ else }}1{{ end }}
{{- end }}

{{- define "chainring.managers" -}}
{{- range $n := until (int (include "chainring.managerCount" .)) -}}
{{ if $n }},{{ end }}{{ $.Release.Name }}-manager-{{ $n }}.{{ $.Release.Name }}-manager.{{ $.Release.Namespace }}.svc:7400
{{- end }}
{{- end }}

{{- define "chainring.secret" -}}
{{ .Values.existingSecret | default (printf "%s-secret" .Release.Name) }}
{{- end }}

{{/* Takes the root and a role. */}}
{{- define "chainring.labels" -}}
app.kubernetes.io/name: chainring
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Ends with the list of volumes, to which a pod may add. */}}
{{- define "chainring.pod" -}}
# The variables that Kubernetes would set for a service named chainring could pass for settings.
enableServiceLinks: false
automountServiceAccountToken: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: secret
    secret: {secretName: {{ include "chainring.secret" . | quote }}, defaultMode: 0440}
{{- end }}

{{/* Ends with the list of mounts, to which a container may add. */}}
{{- define "chainring.container" -}}
image: {{ .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: secret, mountPath: /run/chainring/secret, readOnly: true}
{{- end }}

{{- define "chainring.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{/* Takes the root and a size. */}}
{{- define "chainring.store" -}}
- metadata: {name: store}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with (first .).Values.storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ last . | quote }}}
{{- end }}
