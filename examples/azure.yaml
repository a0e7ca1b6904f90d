# Three Azure virtual machines. Every id here is made up; try it with:
#   poolwright sandbox -f examples/azure.yaml -- poolwright apply -f examples/azure.yaml --yes
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: demo-azure
  namespace: clusters
spec:
  infraID: demo-azure-x7k2p
  platform:
    type: Azure
    azure:
      subscriptionID: 00000000-0000-0000-0000-000000000000
      resourceGroup: demo-azure
      location: eastus
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: azure-workers
  namespace: clusters
spec:
  clusterName: demo-azure
  replicas: 3
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.20.0-multi
  management:
    upgradeType: Replace
  platform:
    type: Azure
    azure:
      vmSize: Standard_D4s_v5
      availabilityZone: "1"
      image:
        type: ImageID
        imageID: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/demo-azure/providers/Microsoft.Compute/images/demo
      osDisk:
        sizeGiB: 120
      subnetID: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/demo-azure/providers/Microsoft.Network/virtualNetworks/demo/subnets/workers
