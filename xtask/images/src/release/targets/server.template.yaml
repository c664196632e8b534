# It needs two secrets of yours. `sandcast-env` has SANDCAST_STORE, and each variable that a class names.
# `sandcast-files` appears in /etc/sandcast. It has `keys`, and may have certificates and Docker's `config.json`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandcast
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandcast
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, watch, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [sandcast-sandboxes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandcast
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandcast }
subjects:
  - { kind: ServiceAccount, name: sandcast }
---
# Nothing leaves a sandbox's pod, and only a server gets in.
{{policy}}
---
# A server can be reached only on its own port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandcast-servers
spec:
  podSelector:
    matchLabels: { sandcast.role: server }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 3000 }]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandcast
data:
  profile.json: {{profile}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandcast
spec:
  replicas: 2
  selector:
    matchLabels: { sandcast.role: server }
  template:
    metadata:
      labels: { sandcast.role: server }
      # The servers are replaced when the profile changes.
      annotations: { sandcast.profile: "{{revision}}" }
    spec:
      serviceAccountName: sandcast
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { sandcast.role: server }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sandcast
          image: "{{image}}"
          command: [sandcast, serve]
          args:
            - --backend=kubernetes
            - --listen=0.0.0.0:3000
            # The Service is plain HTTP. End TLS in front of it, before it leaves the cluster.
            - --behind-proxy
            - --keys=/etc/sandcast/keys
            - --profile=/etc/sandcast-profile/profile.json
            - --pool=2
            {{arguments}}
          env:
            - { name: SANDCAST_HOME, value: /tmp/sandcast }
            - { name: DOCKER_CONFIG, value: /etc/sandcast }
          envFrom:
            - secretRef: { name: sandcast-env }
          ports:
            - { name: http, containerPort: 3000 }
          # It listens once its pools are full. It stays in the Service while the database is down, since running
          # commands go on then, so no probe asks /healthz after the start.
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 1, failureThreshold: 900 }
          readinessProbe: { tcpSocket: { port: http }, periodSeconds: 2 }
          livenessProbe: { tcpSocket: { port: http }, periodSeconds: 10 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /etc/sandcast, readOnly: true }
            - { name: profile, mountPath: /etc/sandcast-profile, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: files, secret: { secretName: sandcast-files } }
        - { name: profile, configMap: { name: sandcast } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: sandcast
spec:
  selector: { sandcast.role: server }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandcast
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { sandcast.role: server }
