# poolwright sandbox -f examples/nutanix.yaml -- poolwright apply -f examples/nutanix.yaml --yes
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: demo-nutanix
  namespace: clusters
spec:
  infraID: demo-nutanix-00000
  release:
    image: registry.example.com/ocp-release:4.18.0-multi
  platform:
    type: Nutanix
    nutanix:
      prismCentral:
        address: prism.example.invalid
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: nutanix-workers
  namespace: clusters
spec:
  clusterName: demo-nutanix
  replicas: 3
  release:
    image: registry.example.com/ocp-release:4.18.0-multi
  management:
    upgradeType: Replace
  platform:
    type: Nutanix
    nutanix:
      cluster: {type: name, name: demo-element}
      subnets:
        - {type: uuid, uuid: 00000000-0000-4000-8000-000000000001}
      image: {type: name, name: demo-rhcos}
      vcpuSockets: 4
      vcpusPerSocket: 1
      memorySize: 16Gi
      systemDiskSize: 120Gi
      categories:
        - {key: Environment, value: Demo}
