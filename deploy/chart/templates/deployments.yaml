{{- range $role, $own := .Values.roles }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "intentlog.name" $ }}-{{ $role }}
  labels:
    {{- include "intentlog.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if not (and (eq $role "worker") $.Values.autoscaling.enabled) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "intentlog.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    {{- include "intentlog.pod" (dict "root" $ "component" $role "own" $own) | nindent 4 }}
          args: [serve, --roles, {{ $role }}, --listen, "0.0.0.0:8420"]
          ports:
            - {name: http, containerPort: 8420}
          # Only readiness looks at the stores. A restart cures no outage, and would not come back
          # until the outage ended.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          {{- if eq $role "api" }}
          lifecycle:
            preStop: # Requests keep coming until every proxy has heard that the pod is going.
              sleep: {seconds: 5}
          {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "intentlog.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
{{- end }}
