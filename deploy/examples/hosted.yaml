# Beside a hosted control plane, in the tenant's own namespace of the management cluster. See docs/install.md.
placement: hosted
hosted:
  # For one release: CLUSTER-kubeconfig from Cluster API, or NAME-admin-kubeconfig from Kamaji.
  adminKubeconfigSecret: { name: "" }
  # For two releases, with no name above: a kubeconfig that you made.
  kubeconfigSecret: { name: nodebridge-workload }
config:
  providers:
    - name: infra
      type: kubevirt
      # In the release's namespace. The context of its kubeconfig names the namespace of the VMs.
      secretRef: { name: nodebridge-infra }
      # Set this where clusters share that namespace. A tenant can edit its own Nodes and PVs.
      # vmSelector: cluster.x-k8s.io/cluster-name=CLUSTER
