{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
{{- $worker := printf "%s-worker" (include "intentlog.name" $) }}
{{- $job := include "intentlog.job" $ }}
{{- if eq .kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $worker }}
  labels:
    {{- include "intentlog.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $worker }}}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "Set autoscaling.prometheusUrl, or autoscaling.kind=hpa." .prometheusUrl | quote }}
        # No worker can shorten a queue that waits for a store. The query then has no answer, and
        # the number of workers stays as it is.
        query: >-
          max(intentlog_queue_depth{job="{{ $job }}"})
          unless on () (max by (store) (intentlog_store_up{job="{{ $job }}", store!="qdrant"}) == 0)
        ignoreNullValues: "false"
        threshold: {{ .queuedPerWorker | int | quote }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $worker }}
  labels:
    {{- include "intentlog.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $worker }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: intentlog_queue_depth
          selector:
            matchLabels: {release: {{ $.Release.Name | quote }}}
        target: {type: AverageValue, averageValue: {{ .queuedPerWorker | int | quote }}}
{{- end }}
{{- end }}
{{- end }}
