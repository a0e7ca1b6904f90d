# For a cluster that has no NodePool kind. Where HyperShift is installed, apply deploy/operator alone:
# these CRDs would overwrite HyperShift's.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds
  - operator
