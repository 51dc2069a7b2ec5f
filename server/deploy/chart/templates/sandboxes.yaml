{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "moorage.sandboxNamespace" . }}
  labels:
    # The firewall's init container needs NET_ADMIN, which baseline does not allow.
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "baseline" .Values.sandboxes.firewall }}
---
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ include "moorage.sandboxNamespace" . }}
  labels: {{- include "moorage.server" . | nindent 4 }}
  annotations:
    # Pods outlive the release until their namespace has gone, and must stay shut in.
    helm.sh/resource-policy: keep
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/component: sandbox
  # With no egress rule, nothing goes out: not to DNS either.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
          podSelector:
            matchLabels: {{- include "moorage.server" . | nindent 14 }}
      ports:
        - {protocol: TCP, port: 7301}
