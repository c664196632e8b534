apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: "{{name}}"
spec:
  podTemplate:
    spec:
      runtimeClassName: gvisor
      automountServiceAccountToken: false
      containers:
        - name: sandbox
          image: "{{image}}"
          # Keeps an image with no server running. An entrypoint of the image's own gets these as its arguments.
          args: ["sleep", "infinity"]
          securityContext:
            allowPrivilegeEscalation: false
          resources: {{resources}}
          env: {{env}}
  networkPolicy:
    # Only Agent Sandbox's router, through which its clients reach a sandbox.
    ingress:
      - from:
          - namespaceSelector:
              matchLabels: { kubernetes.io/metadata.name: agent-sandbox-system }
            podSelector:
              matchLabels: { app: sandbox-router }
    egress: {{egress}}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: "{{name}}"
spec:
  replicas: 2
  sandboxTemplateRef:
    name: "{{name}}"
  # The default, OnReplenish, would keep handing out pods of the old image.
  updateStrategy:
    type: Recreate
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  # A claim keeps the pod that it was given, so a new image needs a new claim.
  name: "{{name}}-{{revision}}"
spec:
  warmPoolRef:
    name: "{{name}}"
