{{- define "ullage.brokerProbes" }}
# Rebuilding a large store's indexes takes long, and a kill would only start that over.
startupProbe:
  httpGet: {path: /healthz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 43200
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 30
# An upgrade or a drain goes on only once a follower has caught up.
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- $domain := .Values.outside.domain }}
{{- if and $domain (not .Values.authentication) }}
{{- fail "outside.domain would let anyone who reaches a load balancer read and delete every message; set authentication=true" }}
{{- end }}

{{- range $broker := .Values.brokers.names }}
{{- $name := print $.Release.Name "-" $broker }}
{{- $ports := dict "remoting" 10911 "vip" 10909 "grpc" 8081 "admin" 10980 }}
{{- $settings := dict
  "brokerName" $broker
  "brokerIP1" (printf "$(POD_NAME).%s.%s" $name (include "ullage.domain" $))
  "namesrvAddr" "$(NAMESRV_ADDR)"
  "enableControllerMode" true
  "controllerAddr" (include "ullage.nameServers" (dict "root" $ "port" 9878))
  "adminListenAddress" "0.0.0.0:10980"
  "adminToken" "$(ULLAGE_ADMIN_TOKEN)" }}
{{- if $domain }}
{{- $_ := set $settings "outsideAddress" (printf "$(POD_NAME).%s:10911" $domain) }}
{{- $_ := set $settings "outsideGrpcAddress" (printf "$(POD_NAME).%s:8081" $domain) }}
{{- $_ := set $ports "outside-grpc" 8082 }}
{{- range $index := until (int $.Values.brokers.replicas) }}
{{- $pod := printf "%s-%d" $name $index }}
---
{{ include "ullage.outsideService" (dict "root" $ "name" $pod "isPod" true
  "selector" (print "statefulset.kubernetes.io/pod-name: " $pod)
  "ports" (dict "remoting" 10911 "vip" 10909 "outside-grpc" 8081)) }}
{{- end }}
{{- end }}
---
{{ include "ullage.set" (dict "root" $ "name" $broker "component" "broker" "values" $.Values.brokers
  "command" "serve" "ports" $ports "settings" $settings "probes" (include "ullage.brokerProbes" $)) }}
{{- end }}
