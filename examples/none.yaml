# Machines that are made elsewhere. In the sandbox, pass --kubeconfig "$POOLWRIGHT_SANDBOX_GUEST".
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: none-workers
  namespace: clusters
spec:
  clusterName: demo-none
  replicas: 3
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-multi
  management:
    upgradeType: InPlace
  platform:
    type: None
  nodeLabels:
    example.com/rack: r12
  taints:
    - key: example.com/dedicated
      value: storage
      effect: NoSchedule
