# poolwright sandbox -f examples/kubevirt.yaml -- poolwright apply -f examples/kubevirt.yaml --yes
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: demo-kubevirt
  namespace: clusters
spec:
  infraID: demo-kubevirt-00000
  release:
    image: registry.example.com/ocp-release:4.18.0-multi
  platform:
    type: KubeVirt
    kubevirt:
      credentials:
        infraNamespace: demo-vms
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: kubevirt-workers
  namespace: clusters
spec:
  clusterName: demo-kubevirt
  replicas: 3
  release:
    image: registry.example.com/ocp-release:4.18.0-multi
  management:
    upgradeType: Replace
  platform:
    type: KubeVirt
    kubevirt:
      compute:
        cores: 4
        memory: 16Gi
      rootVolume:
        persistent:
          size: 64Gi
          accessModes: [ReadWriteMany]
        cacheStrategy:
          type: PVC
