---
# Keeps the image on every node, so that no sandbox waits for a pull.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "{{name}}-pull-ahead"
spec:
  selector:
    matchLabels: { sandcast/pull-ahead: "{{name}}" }
  updateStrategy:
    rollingUpdate: { maxUnavailable: "100%" }
  template:
    metadata:
      labels: { sandcast/pull-ahead: "{{name}}" }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      containers:
        - name: hold
          image: "{{image}}"
          command: ["sleep", "infinity"]
          securityContext: { runAsUser: 65534, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          resources: { requests: { cpu: 1m, memory: 8Mi }, limits: { memory: 32Mi } }
