# This runs one bundle's engine. It holds nothing of a prompt or of sampling, so a change of those restarts nothing.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: $name
  namespace: $namespace
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: vllm, app.kubernetes.io/instance: $name}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm, app.kubernetes.io/instance: $name, platform.example.com/role: inference}
      annotations:
        catalog.corp/weight-digest: $weight_digest
        catalog.corp/bundle-digest: $bundle_digest
        # An engine has no /v1/status, and would count as a silent worker.
        catalog.corp/status-port: none
    spec:
      automountServiceAccountToken: false
      # A Service named vllm would set VLLM_PORT, which the engine reads.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: $image
          command: [vllm, serve]
          args: $arguments
          env:
            - {name: HF_HUB_OFFLINE, value: "1"}
          ports:
            - {name: http, containerPort: $port}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources: $resources
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: weights, mountPath: $weights_path, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
            - $chat_template_mount
      volumes:
        - name: weights
          persistentVolumeClaim: {claimName: $claim, readOnly: true}
        - name: shared-memory
          emptyDir: {medium: Memory}
        - $chat_template_volume
