import type { Connection } from "./connection.ts";
import { Transport } from "./transport.ts";

// Any known account may read this, and no anonymous one.
const PROBE = { method: "GET", path: "/apis/coordination.k8s.io/v1", deadlineMs: 5000 };

/** Throws unless the server accepts `next`, which may then replace `current`. The same credentials cost no request. */
export async function vetReplacement(current: Connection, next: Connection): Promise<void> {
  if ((await materialOf(next)) === (await materialOf(current).catch(() => undefined))) return;
  const transport = new Transport(next);
  await transport.json(PROBE).finally(() => transport.close());
}

async function materialOf(connection: Connection): Promise<string> {
  const { headers, auth, ca, cert, key, servername, rejectUnauthorized, proxy } = await connection.credentials();
  return JSON.stringify([headers, auth, ca, cert, key, servername, rejectUnauthorized, proxy]);
}
