# Three workers on IBM Power Virtual Server. The ids are made up; try it with:
#   poolwright sandbox -f examples/powervs.yaml -- poolwright apply -f examples/powervs.yaml --yes
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: demo-powervs
  namespace: clusters
spec:
  infraID: demo-powervs-x7k2p
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-multi
  platform:
    type: PowerVS
    powervs:
      accountID: example-account
      serviceInstanceID: 11111111-1111-1111-1111-111111111111
      region: dal
      zone: dal10
      subnet:
        name: demo-network
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: powervs-workers
  namespace: clusters
spec:
  clusterName: demo-powervs
  replicas: 3
  arch: ppc64le
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-multi
  management:
    upgradeType: Replace
  platform:
    type: PowerVS
    # With no image here, the release's is imported, and deleted with the pool.
    powervs:
      systemType: s1022
      processorType: shared
      processors: "0.5"
      memoryGiB: 32
