"""AKS agent pools, from Cluster API's AzureManagedMachinePool."""
