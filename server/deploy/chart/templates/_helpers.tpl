{{- define "moorage.server" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{- define "moorage.sandboxNamespace" -}}
{{- $name := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $name .Release.Namespace }}
{{- fail "sandboxes.namespace must not be the release's: the server could read every Secret there" }}
{{- end }}
{{- $name | quote }}
{{- end }}

{{/* Every variable of the server that is no secret. A value that is not text goes as JSON. */}}
{{- define "moorage.variables" -}}
{{- $settings := dict
  "listen" "[::]:7300"
  "metrics_listen" "0.0.0.0:9300"
  "home" "/nonexistent"
  "provider" "kubernetes"
  "store" (required "store is required: s3://BUCKET/PREFIX" .Values.store)
  "kubernetes_guest_image" (required "guestImage is required" .Values.guestImage)
  "kubernetes_namespace" (include "moorage.sandboxNamespace" . | trimAll "\"")
  "kubernetes_firewall" .Values.sandboxes.firewall }}
{{- if .Values.tlsSecret }}
{{- $_ := set $settings "tls_cert" "/etc/moorage/tls/tls.crt" }}
{{- $_ := set $settings "tls_key" "/etc/moorage/tls/tls.key" }}
{{- end }}
{{- $variables := dict }}
{{- range $name, $value := mergeOverwrite $settings .Values.settings }}
{{- $_ := set $variables (printf "MOORAGE_%s" (upper $name)) $value }}
{{- end }}
{{- range $name, $value := mergeOverwrite $variables .Values.env }}
{{ $name | quote }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
{{- end }}
{{- end }}
