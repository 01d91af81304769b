{{- range $role, $port := dict "manager" 7400 "server" 7401 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {{- include "chainring.labels" (list $ $role) | nindent 4 }}
spec:
  clusterIP: None
  # A pod becomes ready only after the others have reached it by name.
  publishNotReadyAddresses: true
  selector: {{- include "chainring.labels" (list $ $role) | nindent 4 }}
  ports:
    - {name: chainring, port: {{ $port }}}
    - {name: metrics, port: 9400}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "chainring.labels" (list $ $role) | nindent 6 }}
{{- end }}
