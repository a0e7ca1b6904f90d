# Three EC2 workers. The ids are made up, and the sandbox stocks them:
#   poolwright sandbox -f examples/aws.yaml -- poolwright apply -f examples/aws.yaml --yes
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: demo-aws
  namespace: clusters
spec:
  infraID: demo-aws-x1y2z
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-multi
  platform:
    type: AWS
    aws:
      region: us-east-1
      resourceTags:
        - {key: environment, value: demo}
status:
  platform:
    aws:
      defaultWorkerSecurityGroupID: sg-0aaaaaaaaaaaaaaaa
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: aws-workers
  namespace: clusters
  annotations:
    hypershift.openshift.io/ec2-instance-metadata-http-tokens: required
spec:
  clusterName: demo-aws
  replicas: 3
  release:
    image: quay.io/openshift-release-dev/ocp-release:4.18.0-multi
  management:
    upgradeType: Replace
  platform:
    type: AWS
    aws:
      instanceType: m6a.large
      subnet:
        id: subnet-0aaaaaaaaaaaaaaaa
      rootVolume:
        size: 120
        type: gp3
        encrypted: true
      resourceTags:
        - {key: team, value: platform}
