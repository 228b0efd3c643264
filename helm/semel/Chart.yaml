apiVersion: v2
name: semel
description: One consistent ledger of idempotency keys, rate limits and quotas, over gRPC, on etcd or PostgreSQL
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [idempotency, rate-limit, quota, etcd, postgresql, grpc]
