{{- /* An upgrade that removes no server runs no job, so that it can repair a cluster that is down. */}}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-server" .Release.Name) }}
{{- if or (not $live) (ne (int $live.spec.replicas) (int .Values.servers.count)) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-drain
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "chainring.labels" (list . "drain") | nindent 8 }}
    spec:
      {{- include "chainring.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: drain
          {{- include "chainring.container" . | nindent 10 }}
          env:
            - {name: CHAINRING_MANAGER, value: {{ include "chainring.managers" . | quote }}}
            - {name: CHAINRING_SECRET_FILE, value: /run/chainring/secret/secret}
          command:
            - sh
            - -ec
            # Drains the servers whose pods' numbers are beyond the new count.
            - |
              status=`chainring status --json`
              leaving=`printf %s "$status" | jq '.servers[] |
                select((.address | capture("^[^.]*-(?<n>[0-9]+)[.]").n | tonumber) >= {{ .Values.servers.count }}) | .id'`
              printf %s "$leaving" | xargs -r -n 1 -P 0 chainring drain
{{- end }}
