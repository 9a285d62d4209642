{{- if .Values.ingress.enabled }}
{{- $host := required "Set ingress.host." .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "intentlog.name" . }}
  labels:
    {{- include "intentlog.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - {secretName: {{ . | quote }}, hosts: [{{ $host | quote }}]}
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          {{- range $path, $service := dict "/v1" "api" "/openapi.json" "api" "/console" "console" "/v1/token" "console" "/v1/operations" "console" }}
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "intentlog.name" $ }}-{{ $service }}
                port: {name: http}
          {{- end }}
{{- end }}
