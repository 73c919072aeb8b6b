# Made from deploy/chart by `npm run manifests`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - config.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
