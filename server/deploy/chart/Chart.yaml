apiVersion: v2
name: moorage
description: A gRPC control plane that gives AI agents sandboxes whose files live in an object store
version: 1.0.0
appVersion: 1.0.0
kubeVersion: ">=1.26.0-0"
