/** The guards in the config. */
import { editOf, type Mutation } from "./mutation.ts";

const kubevirt = (file: string) => editOf(`providers/kubevirt/${file}.ts`);

// prettier-ignore
export const CONFIG: Mutation[] = [
  { name: "R5 a vmSelector with no value takes every VM", edits: [editOf("src/config/file.ts")(", ...file.emptyKeys.flatMap(wideDefault)", "")], test: "test/config/file.test.ts" },

  { name: "R12 a found kubeconfig may run a program", edits: [editOf("src/kube/connection.ts")("if (origin.untrusted) assertSelfContained(kubeconfig);", "")], test: "test/config/untrusted.test.ts" },
  { name: "R12 a found config may name a file", edits: [editOf("src/config/sources.ts")("if (mayReadFiles) return", "return")], test: "test/config/untrusted.test.ts" },
  { name: "R12 a flag for the namespace vouches for installed credentials", edits: [editOf("src/config/load.ts")("inheritsSource ?", "false ?")], test: "test/config/untrusted.test.ts" },
  { name: "R12 a found provider may use another cluster's pod token", edits: [kubevirt("target")("sources.discovered?.mayReadFiles === false", "false")], test: "test/config/untrusted.test.ts" },
  { name: "R12 Harvester's host file is read on any machine", edits: [kubevirt("discover")("cluster.mayReadFiles && onANode", "onANode")], test: "test/config/load.test.ts" },
];
