import { closeSync, openSync, readSync, statSync } from "node:fs";

/** One request, as the API server itself recorded it. */
export interface AuditEntry {
  user: string;
  verb: string;
  resource: string;
  subresource?: string;
  namespace?: string;
  name?: string;
  code: number;
  /** When the server received it, in milliseconds since the epoch. */
  at: number;
  uri: string;
  /** The body of a service account's write. */
  body?: any;
  /** The server's answer to a service account's write of a Node, a pod or a VolumeAttachment. */
  reply?: any;
}

const WRITE_VERBS = ["create", "update", "patch", "delete", "deletecollection"];
const NODES_AND_PODS = [{ group: "", resources: ["pods", "nodes"] }];
const JUDGED = [...NODES_AND_PODS, { group: "storage.k8s.io", resources: ["volumeattachments"] }];

export const AUDIT_POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["RequestReceived", "ResponseStarted"],
  omitManagedFields: true,
  rules: [
    { level: "RequestResponse", userGroups: ["system:serviceaccounts"], verbs: WRITE_VERBS, resources: JUDGED },
    { level: "Request", userGroups: ["system:serviceaccounts"] },
    { level: "Metadata", verbs: ["delete"], resources: NODES_AND_PODS },
    { level: "None" },
  ],
};

/** A review is sent like a write, but stores nothing. */
export function isWrite({ verb, resource }: AuditEntry): boolean {
  return WRITE_VERBS.includes(verb) && !resource.endsWith("reviews");
}

/** Follows the audit log: all requests of service accounts, and everybody's deletions of pods and Nodes. */
export class AuditLog {
  readonly #path: string;
  readonly #entries: AuditEntry[] = [];
  #offset = 0;

  constructor(path: string) {
    this.#path = path;
  }

  entries(): readonly AuditEntry[] {
    const buffer = Buffer.alloc(statSync(this.#path).size - this.#offset);
    const file = openSync(this.#path, "r");
    readSync(file, buffer, 0, buffer.length, this.#offset);
    closeSync(file);
    const whole = buffer.lastIndexOf("\n") + 1;
    this.#offset += whole;
    for (const line of buffer.toString("utf8", 0, whole).split("\n")) {
      if (line !== "") this.#entries.push(entryOf(JSON.parse(line)));
    }
    return this.#entries;
  }
}

function entryOf(event: any): AuditEntry {
  const { resource = "", subresource, namespace, name } = event.objectRef ?? {};
  return {
    user: event.user.username,
    verb: event.verb,
    resource,
    subresource,
    namespace,
    name: name ?? event.requestObject?.metadata?.name,
    code: event.responseStatus?.code ?? 0,
    at: Date.parse(event.requestReceivedTimestamp),
    uri: event.requestURI,
    body: event.requestObject,
    reply: event.responseObject,
  };
}
