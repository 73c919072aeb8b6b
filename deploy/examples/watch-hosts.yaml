# Once in KubeVirt's infra cluster, for all its tenants. See docs/hosts.md.
placement: watch-hosts
config:
  # One entry for each BMC. It is matched to its host by system UUID.
  redfish:
    - address: https://bmc-1.example
      # In the release's namespace. Its keys are username, password, and ca.crt or thumbprint.
      secretRef: { name: nodebridge-bmc }
  # To act on medik8s' fences as well, or instead:
  # fenceAgentsRemediation: { namespace: medik8s, agents: [fence_ipmilan] }
