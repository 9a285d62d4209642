apiVersion: v2
name: intentlog
description: Exactly-once writes across S3, Postgres, Redis and Qdrant. The stores are yours to run.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
