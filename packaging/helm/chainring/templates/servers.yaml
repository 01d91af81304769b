{{- if lt (int .Values.servers.count) (int .Values.replicas) }}
{{- fail "servers.count must be at least replicas, since each copy of a row needs its own server" }}
{{- end }}
{{- $labels := include "chainring.labels" (list . "server") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-server
spec:
  serviceName: {{ .Release.Name }}-server
  replicas: {{ .Values.servers.count }}
  # No server is ready before the cluster has formed. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  volumeClaimTemplates: {{- include "chainring.store" (list . .Values.servers.storage) | nindent 4 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "chainring.pod" . | nindent 6 }}
      # On SIGTERM a server hands its arcs over, for up to a minute.
      terminationGracePeriodSeconds: 120
      nodeSelector: {{ toJson .Values.servers.nodeSelector }}
      tolerations: {{ toJson .Values.servers.tolerations }}
      {{- if .Values.servers.onePerNode }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $labels | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: server
          {{- include "chainring.container" . | nindent 10 }}
            - {name: store, mountPath: /var/lib/chainring}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # This is empty unless Kubernetes copies its nodes' topology labels to pods.
            - name: ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
          command:
            - sh
            - -c
            - exec chainring server --zone="${ZONE:-$NODE}" "$@"
            - sh
            - --dir=/var/lib/chainring/server
            - --listen=0.0.0.0:7401
            - --advertise=$(POD).{{ .Release.Name }}-server.{{ .Release.Namespace }}.svc:7401
            - --manager={{ include "chainring.managers" . }}
            - --metrics=0.0.0.0:9400
            - --secret-file=/run/chainring/secret/secret
          args: {{ toStrings .Values.servers.args | toJson }}
          ports:
            - {name: chainring, containerPort: 7401}
            - {name: metrics, containerPort: 9400}
          resources: {{ toJson .Values.servers.resources }}
          {{- include "chainring.probes" . | nindent 10 }}
