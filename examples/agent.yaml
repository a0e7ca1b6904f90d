# Three bare-metal workers, claimed from the approved Agents in the namespace demo-hosts.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: demo-agent
  namespace: clusters
spec:
  infraID: demo-agent-00000
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-x86_64
  platform:
    type: Agent
    agent:
      agentNamespace: demo-hosts
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: agent-workers
  namespace: clusters
spec:
  clusterName: demo-agent
  replicas: 3
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-x86_64
  management:
    upgradeType: Replace
  platform:
    type: Agent
    agent:
      agentLabelSelector:
        matchLabels:
          example.com/rack: r1
        matchExpressions:
          - key: example.com/maintenance
            operator: DoesNotExist
