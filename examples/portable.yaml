# One pool on five platforms. All that differs is where it goes.
apiVersion: v1
kind: List
items:
  - &pool
    apiVersion: hypershift.openshift.io/v1beta1
    kind: NodePool
    metadata: {name: portable, namespace: clusters}
    spec: &spec
      replicas: 2
      size: {cores: 4, memory: 16Gi, rootDisk: 120Gi}
      release: {image: "quay.io/openshift-release-dev/ocp-release:4.20.0-multi"}
      management: {upgradeType: Replace}
      clusterName: on-aws
      platform:
        type: AWS
        aws:
          subnet: {id: subnet-0aaaaaaaaaaaaaaaa}
          securityGroups: [{id: sg-0aaaaaaaaaaaaaaaa}]
  - <<: *pool
    spec:
      <<: *spec
      clusterName: on-azure
      platform:
        type: Azure
        azure:
          subnetID: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/demo-azure/providers/Microsoft.Network/virtualNetworks/demo/subnets/workers
  - <<: *pool
    spec:
      <<: *spec
      clusterName: on-kubevirt
      platform: {type: KubeVirt}
  - <<: *pool
    spec:
      <<: *spec
      clusterName: on-powervs
      platform:
        type: PowerVS
        powervs: {systemType: s1022}
  - <<: *pool
    spec:
      <<: *spec
      clusterName: on-nutanix
      platform:
        type: Nutanix
        nutanix:
          cluster: {type: name, name: demo-element}
          subnets: [{type: name, name: demo-subnet}]
