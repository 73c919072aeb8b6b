# In a cluster whose nodes are KubeVirt or Harvester VMs.
config:
  providers:
    - name: infra
      type: kubevirt
      # In the release's namespace. Its key "kubeconfig" is for the account of deploy/infra/kubevirt.yaml,
      # and the context names the namespace of the VMs.
      secretRef: { name: nodebridge-infra }
