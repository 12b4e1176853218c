apiVersion: v2
name: cclh
description: A Kubernetes operator that tells an on-call engineer what broke and how
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.29.0-0"
