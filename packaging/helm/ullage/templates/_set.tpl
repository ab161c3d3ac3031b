{{/*
A set's Service, disruption budget and StatefulSet. The set also has its `command`, its `ports`, the
`settings` that the chart gives it, and its `probes`.
*/}}
{{- define "ullage.set" -}}
{{- $all := .root.Values }}
{{- $name := print .root.Release.Name "-" .name }}
{{- if gt (len $name) 52 }}
{{- fail (printf "%s is too long for a StatefulSet; shorten the release's or the broker's name to 52 characters in all" $name) }}
{{- end }}
{{- $credentials := `{"accessKey":"admin","secretKey":"$(ULLAGE_SECRET_KEY)"}` }}
{{- /* Peers sign even while nothing checks, so that a rolling upgrade can turn authentication on. */}}
{{- $common := dict "bindAddress" "0.0.0.0" "innerClientAuthenticationCredentials" $credentials
  "authenticationEnabled" $all.authentication "authorizationEnabled" $all.authentication -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "ullage.selector" . | nindent 4 }}
spec:
  clusterIP: None
  # Peers must find each other to become ready, and a broker that refuses sends still serves consumers.
  publishNotReadyAddresses: true
  selector:
    {{- include "ullage.selector" . | nindent 4 }}
  ports:
    {{- range $port, $number := .ports }}
    - {name: {{ $port }}, port: {{ $number }}}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "ullage.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "ullage.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "ullage.selector" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .values.replicas }}
  # No pod can become ready before the others have started.
  podManagementPolicy: Parallel
  # A voter's probe sees only an open port, so it is given time to catch up before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "ullage.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ullage.selector" . | nindent 8 }}
      {{- with .values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A leader hands over, and then forwards for up to 35 seconds.
      terminationGracePeriodSeconds: 120
      imagePullSecrets: {{ toJson $all.image.pullSecrets }}
      nodeSelector: {{ toJson .values.nodeSelector }}
      tolerations: {{ toJson .values.tolerations }}
      affinity:
        {{- with .values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ullage.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ullage
          image: {{ $all.image.repository }}:{{ $all.image.tag | default .root.Chart.AppVersion }}
          imagePullPolicy: {{ $all.image.pullPolicy }}
          args: [{{ .command }}]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - {name: TZ, value: {{ $all.timeZone | quote }}}
            # These four also serve the commands that are run in the pod.
            - name: ULLAGE_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "ullage.secret" .root }}, key: admin-token}}
            - name: ULLAGE_SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ include "ullage.secret" .root }}, key: secret-key}}
            - {name: ULLAGE_ACCESS_KEY, value: admin}
            - name: NAMESRV_ADDR
              value: {{ include "ullage.nameServers" (dict "root" .root "port" 9876) }}
            {{- include "ullage.variables" (mergeOverwrite $common .settings .values.settings) | trim | nindent 12 }}
          ports:
            {{- range $port, $number := .ports }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          {{- .probes | trim | nindent 10 }}
          resources: {{ toJson .values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            {{- /* Only this container gets it, since the pod's sandbox makes other calls. */}}
            {{- with $all.seccompProfile }}
            seccompProfile: {type: Localhost, localhostProfile: {{ quote . }}}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/ullage}
      {{- with $all.filesSecret }}
            - {name: files, mountPath: /etc/ullage, readOnly: true}
      volumes:
        - name: files
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .values.storage.size }}
{{- end }}
