/** Prints the NodeVM CRD from the shapes that the product reads. Usage: node scripts/crd.ts > deploy/crds/nodevms.yaml */
import { stringify } from "yaml";
import { z } from "zod";
import { specSchema, statusSchema } from "../src/cluster/nodevm.ts";

function structural(schema: z.ZodType): unknown {
  const dropped = new Set(["$schema", "additionalProperties"]);
  return JSON.parse(JSON.stringify(z.toJSONSchema(schema), (key, value) => (dropped.has(key) ? undefined : value)));
}

const column = (name: string, jsonPath: string, priority = 0) => ({ name, type: "string", jsonPath, priority });

const version = {
  name: "v1alpha1",
  served: true,
  storage: true,
  additionalPrinterColumns: [
    column("Phase", ".status.phase"),
    column("VM", ".status.vm.name"),
    column("State", ".status.verdict.state"),
    column("Reason", ".status.wait.reason"),
    column("Host", ".status.host.name", 1),
    column("Provider", ".status.vm.provider", 1),
    column("Message", ".status.wait.message", 1),
    { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
  ],
  schema: {
    openAPIV3Schema: {
      type: "object",
      description: "What nodebridge knows of the node of the same name and its VM.",
      properties: { spec: structural(specSchema), status: structural(statusSchema) },
    },
  },
};

const crd = {
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: "nodevms.nodebridge.io" },
  spec: {
    group: "nodebridge.io",
    scope: "Cluster",
    names: { kind: "NodeVM", listKind: "NodeVMList", plural: "nodevms", singular: "nodevm" },
    versions: [version],
  },
};

process.stdout.write(`# Made by scripts/crd.ts from src/cluster/nodevm.ts.\n${stringify(crd, { lineWidth: 0 })}`);
