apiVersion: v2
name: chainring
description: A replicated key-value parameter store
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
