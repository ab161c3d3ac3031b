{{- if not .Values.existingSecret }}
{{- $name := include "ullage.secret" . }}
{{- /* An upgrade keeps the values, since pods with different ones would refuse each other. */}}
{{- $present := dig "data" dict (lookup "v1" "Secret" .Release.Namespace $name) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "ullage.labels" . | nindent 4 }}
data:
  {{- range list "admin-token" "secret-key" }}
  {{ . }}: {{ get $present . | default (randAlphaNum 32 | b64enc) }}
  {{- end }}
{{- end }}
