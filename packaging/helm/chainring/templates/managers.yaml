{{- $labels := include "chainring.labels" (list . "manager") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-manager
spec:
  serviceName: {{ .Release.Name }}-manager
  replicas: {{ include "chainring.managerCount" . }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  volumeClaimTemplates: {{- include "chainring.store" (list . .Values.managers.storage) | nindent 4 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "chainring.pod" . | nindent 6 }}
        {{- with .Values.etcd.tlsSecret }}
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
        {{- end }}
      containers:
        - name: manager
          {{- include "chainring.container" . | nindent 10 }}
            - {name: store, mountPath: /var/lib/chainring}
            {{- if .Values.etcd.tlsSecret }}
            - {name: etcd, mountPath: /run/chainring/etcd, readOnly: true}
            {{- end }}
          command:
            - chainring
            - manager
            - --dir=/var/lib/chainring/manager
            - --listen=0.0.0.0:7400
            - --metrics=0.0.0.0:9400
            - --secret-file=/run/chainring/secret/secret
            - --replicas={{ .Values.replicas }}
            - --arcs={{ .Values.arcs }}
            {{- with .Values.etcd.urls }}
            - {{ printf "--etcd=%s" (join "," .) | quote }}
            - --etcd-prefix=/chainring/{{ $.Release.Namespace }}/{{ $.Release.Name }}
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - --etcd-ca-file=/run/chainring/etcd/ca.crt
            - --etcd-cert-file=/run/chainring/etcd/tls.crt
            - --etcd-key-file=/run/chainring/etcd/tls.key
            {{- end }}
          args: {{ toStrings .Values.managers.args | toJson }}
          ports:
            - {name: chainring, containerPort: 7400}
            - {name: metrics, containerPort: 9400}
          resources: {{ toJson .Values.managers.resources }}
          {{- include "chainring.probes" . | nindent 10 }}
