{{- if not .Values.existingSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "chainring.secret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "chainring.secret" . }}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $old | quote }}
{{- end }}
