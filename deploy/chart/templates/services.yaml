{{- /*
An outage makes every api pod unready at once, which is just when the console is wanted. So the
console has a Service of its own, which keeps them.
*/}}
{{- range list "api" "console" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "intentlog.name" $ }}-{{ . }}
  labels:
    {{- include "intentlog.labels" $ | nindent 4 }}
spec:
  publishNotReadyAddresses: {{ eq . "console" }}
  selector:
    {{- include "intentlog.selector" $ | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: 8420, targetPort: http}
{{- end }}
