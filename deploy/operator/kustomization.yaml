apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - deployment.yaml
images:
  # No image is published: build deploy/Containerfile, push it, and name it here.
  - name: poolwright
    newName: registry.invalid/poolwright
    newTag: 0.1.0
