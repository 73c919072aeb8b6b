#!/bin/sh
# Prints a kubeconfig for a ServiceAccount that exists, with the server and CA of one of your own contexts.
# Its token lasts until Secret ACCOUNT-token, which this makes if it is missing, or the account is deleted.
set -eu
if [ $# -ne 3 ]; then
  echo "Usage: sh deploy/kubeconfig.sh CONTEXT NAMESPACE ACCOUNT >FILE" >&2
  exit 2
fi
context=$1 namespace=$2 account=$3
ask() { kubectl --context="$context" --namespace="$namespace" "$@"; }

# Kubernetes silently deletes the token Secret of an account that does not exist.
ask get serviceaccount "$account" >/dev/null
ask apply -f - >/dev/null <<EOF
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: "$account-token"
  annotations:
    kubernetes.io/service-account.name: "$account"
EOF
ask wait "secret/$account-token" --for=jsonpath='{.data.token}' >/dev/null

token=$(ask get secret "$account-token" -o go-template='{{.data.token | base64decode}}')
cluster=$(ask config view --minify --flatten -o jsonpath='{.clusters[0].cluster}')
cat <<EOF
apiVersion: v1
kind: Config
clusters: [{name: cluster, cluster: $cluster}]
users: [{name: account, user: {token: "$token"}}]
contexts: [{name: default, context: {cluster: cluster, user: account, namespace: "$namespace"}}]
current-context: default
EOF
