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
