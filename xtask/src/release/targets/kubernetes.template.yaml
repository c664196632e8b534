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
    egress:
      - to:
          - namespaceSelector:
              matchLabels: { kubernetes.io/metadata.name: kube-system }
          # NodeLocal DNSCache.
          - ipBlock: { cidr: 169.254.20.10/32 }
        ports:
          - { protocol: UDP, port: 53 }
          - { protocol: TCP, port: 53 }
      # The public internet, but neither the cluster nor the node's own services.
      - to:
          - ipBlock:
              cidr: 0.0.0.0/0
              except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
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
