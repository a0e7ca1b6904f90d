# A User pool in an AKS cluster that already exists. Every id here is made up; try it with:
#   poolwright sandbox -f examples/aks.yaml -- poolwright apply -f examples/aks.yaml --yes
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedControlPlane
metadata:
  name: demo-aks
spec:
  subscriptionID: 00000000-0000-0000-0000-000000000000
  resourceGroupName: demo-aks
  location: eastus
  version: v1.32.4
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachinePool
metadata:
  name: aks-workers
spec:
  clusterName: demo-aks
  replicas: 3
  template:
    spec:
      clusterName: demo-aks
      version: v1.31.2
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: AzureManagedMachinePool
        name: aks-workers
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePool
metadata:
  name: aks-workers
spec:
  name: workers
  mode: User
  sku: Standard_D4s_v5
  nodeLabels:
    tier: general
