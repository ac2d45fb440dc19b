# cert-manager issues the webhook's certificate from an authority of its own, so a renewal keeps the API server's trust.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: catalogctl-controller-root
  namespace: $namespace
  labels: {app.kubernetes.io/name: catalogctl-controller, app.kubernetes.io/managed-by: catalogctl}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: catalogctl-controller-ca
  namespace: $namespace
  labels: {app.kubernetes.io/name: catalogctl-controller, app.kubernetes.io/managed-by: catalogctl}
spec:
  isCA: true
  commonName: catalogctl-controller-ca
  duration: 87600h
  secretName: catalogctl-controller-ca
  issuerRef: {name: catalogctl-controller-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: catalogctl-controller-ca
  namespace: $namespace
  labels: {app.kubernetes.io/name: catalogctl-controller, app.kubernetes.io/managed-by: catalogctl}
spec:
  ca: {secretName: catalogctl-controller-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: catalogctl-controller
  namespace: $namespace
  labels: {app.kubernetes.io/name: catalogctl-controller, app.kubernetes.io/managed-by: catalogctl}
spec:
  dnsNames: [$service_host]
  secretName: $tls_secret
  issuerRef: {name: catalogctl-controller-ca}
