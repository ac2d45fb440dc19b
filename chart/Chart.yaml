apiVersion: v2
name: catalogctl
description: The catalogctl controller, or a gateway in front of a hosted model.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
