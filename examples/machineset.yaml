# poolwright sandbox -f examples/machineset.yaml -- poolwright apply -f examples/machineset.yaml --yes
apiVersion: config.openshift.io/v1
kind: Infrastructure
metadata:
  name: cluster
spec:
  platformSpec:
    type: Nutanix
    nutanix:
      prismCentral: {address: prism.example.invalid, port: 9440}
      failureDomains:
        - name: rack-1
          cluster: {type: Name, name: demo-rack-1}
          subnets:
            - {type: Name, name: demo-machines}
status:
  infrastructureName: demo-machineset
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: machineset-workers
  namespace: openshift-machine-api
  labels:
    machine.openshift.io/cluster-api-cluster: demo-machineset
spec:
  replicas: 3
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-machineset: machineset-workers
  template:
    metadata:
      labels:
        machine.openshift.io/cluster-api-machineset: machineset-workers
    spec:
      metadata:
        labels:
          example.com/rack: "1"
      providerSpec:
        value:
          apiVersion: machine.openshift.io/v1
          kind: NutanixMachineProviderConfig
          failureDomain: {name: rack-1}
          image: {type: name, name: demo-rhcos}
          vcpuSockets: 4
          vcpusPerSocket: 1
          memorySize: 16Gi
          systemDiskSize: 120Gi
          credentialsSecret: {name: nutanix-credentials}
          userDataSecret: {name: worker-user-data}
---
apiVersion: v1
kind: Secret
metadata:
  name: worker-user-data
  namespace: openshift-machine-api
stringData:
  userData: '{"ignition": {"version": "3.2.0", "config": {"merge": [{"source": "https://api-int.example.invalid:22623/config/worker"}]}}}'
