{{- define "ullage.nameServerProbes" }}
livenessProbe:
  tcpSocket: {port: namesrv}
  periodSeconds: 10
  failureThreshold: 6
readinessProbe:
  tcpSocket: {port: namesrv}
  periodSeconds: 5
{{- end }}

{{- $settings := dict
  "enableControllerInNamesrv" true
  "controllerDLegerPeers" (include "ullage.nameServers" (dict "root" . "port" 9878 "ids" true))
  "controllerDLegerSelfId" "n$(POD_INDEX)" }}
{{- $ports := dict "namesrv" 9876 "voter" 9878 }}
{{- $set := dict "root" . "name" "namesrv" "component" "namesrv" "values" .Values.nameServers
  "command" "namesrv" "ports" $ports "settings" $settings "probes" (include "ullage.nameServerProbes" .) }}
{{- if .Values.outside.domain }}
{{- $_ := set $settings "outsideListenPort" 9877 }}
{{- $_ := set $ports "outside" 9877 }}
{{ include "ullage.outsideService" (dict "root" . "name" (print .Release.Name "-namesrv") "isPod" false
  "selector" (include "ullage.selector" $set) "ports" (dict "outside" 9876)) }}
{{- end }}
---
{{ include "ullage.set" $set }}
