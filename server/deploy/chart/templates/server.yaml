apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "moorage.server" . | nindent 4 }}
data: {{- include "moorage.variables" . | indent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "moorage.server" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels: {{- include "moorage.server" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.server" . | nindent 8 }}
      annotations:
        moorage/settings: {{ include "moorage.variables" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # A Service called moorage would set MOORAGE_* variables.
      enableServiceLinks: false
      imagePullSecrets:
        {{- range .Values.imagePullSecrets }}
        - name: {{ . | quote }}
        {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "moorage.server" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: {{ required "image is required" .Values.image | quote }}
          envFrom:
            - configMapRef:
                name: {{ .Release.Name | quote }}
            - secretRef:
                name: {{ .Values.secret | quote }}
          env:
            # Named here, so that a Secret which lacks it stops the pod: SQLite would be each replica's own.
            - name: MOORAGE_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.secret | quote }}
                  key: MOORAGE_DATABASE
          ports:
            - name: grpc
              containerPort: 7300
            - name: metrics
              containerPort: 9300
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          {{- if .Values.tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/moorage/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ .Values.tlsSecret | quote }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "moorage.server" . | nindent 4 }}
spec:
  selector: {{- include "moorage.server" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7300, targetPort: grpc}
    - {name: metrics, port: 9300, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "moorage.server" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "moorage.server" . | nindent 6 }}
