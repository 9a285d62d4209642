{{- if .Values.migration.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "intentlog.name" . }}-migrate
  labels:
    {{- include "intentlog.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # One that failed stays, for its logs.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 900
  template:
    {{- include "intentlog.pod" (dict "root" . "component" "migrate" "own" .Values.migration "postgresSecret" .Values.migration.secretName) | nindent 4 }}
          args: [migrate]
      restartPolicy: Never
{{- end }}
