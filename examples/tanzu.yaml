# Poolwright manages the entries of nodePools. The cluster must exist, and its control plane is left alone.
apiVersion: run.tanzu.vmware.com/v1alpha3
kind: TanzuKubernetesCluster
metadata:
  name: demo-tanzu
  namespace: demo
spec:
  topology:
    controlPlane:
      replicas: 1
      vmClass: best-effort-small
      storageClass: example-storage-policy
      tkr:
        reference:
          name: v1.28.8---vmware.1-fips.1-tkg.2
    nodePools:
      - name: tanzu-workers
        replicas: 3
        vmClass: best-effort-medium
        storageClass: example-storage-policy
        labels:
          example.com/tier: general
        volumes:
          - name: containerd
            mountPath: /var/lib/containerd
            capacity:
              storage: 50Gi
