{{/* A set is one StatefulSet: a dict of `root`, its `name`, its `component` and its `values`. */}}

{{- define "ullage.labels" -}}
app.kubernetes.io/name: ullage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ullage.selector" -}}
{{ include "ullage.labels" .root }}
app.kubernetes.io/component: {{ .component }}
ullage/set: {{ .name | quote }}
{{- end }}

{{- define "ullage.secret" -}}
{{ .Values.existingSecret | default (print .Release.Name "-secrets") }}
{{- end }}

{{/* What follows a service's name. */}}
{{- define "ullage.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Every name server at `port`. With `ids`, they are written as voters. */}}
{{- define "ullage.nameServers" -}}
{{- $service := print .root.Release.Name "-namesrv" }}
{{- range $index := until (int .root.Values.nameServers.replicas) }}
{{- if $index }};{{ end }}
{{- if $.ids }}n{{ $index }}-{{ end }}
{{- printf "%s-%d.%s.%s:%d" $service $index $service (include "ullage.domain" $.root) $.port }}
{{- end }}
{{- end }}

{{/* A map of settings as variables. JSON writes a large number without an exponent. */}}
{{- define "ullage.variables" -}}
{{- range $key, $value := . }}
- name: ULLAGE_CONF_{{ $key | replace "." "_" }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}

{{/* A LoadBalancer, from `root`, `name`, `selector`, and `ports` as a map of targets' names to numbers. */}}
{{- define "ullage.outsideService" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}-outside
  labels:
    {{- include "ullage.labels" .root | nindent 4 }}
  annotations:
    external-dns.alpha.kubernetes.io/hostname: {{ .name }}.{{ .root.Values.outside.domain }}
    {{- with .root.Values.outside.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  type: LoadBalancer
  publishNotReadyAddresses: {{ .isPod }}
  selector:
    {{- .selector | nindent 4 }}
  ports:
    {{- range $target, $port := .ports }}
    - {name: {{ $target }}, port: {{ $port }}, targetPort: {{ $target }}}
    {{- end }}
{{- end }}
