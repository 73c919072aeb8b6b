/** Finds a datacenter by any name that govmomi takes: a path, its name alone, `datacenter-1` or `Datacenter:datacenter-1`. */
import { VSphereError } from "../port.ts";
import { retrieve, valueOf, withViews } from "./collector.ts";
import type { Login } from "./session.ts";
import { type Reference, referenceOf, text } from "./values.ts";

const TYPE = "Datacenter";

export async function findDatacenter(login: Login, name: string): Promise<Reference> {
  const byId = /^Datacenter:(.+)$/.exec(name)?.[1];
  if (byId !== undefined) return { type: TYPE, id: byId };
  const { searchIndex, rootFolder } = login.service;
  const inventoryPath = name.replace(/^\.?\//, "");
  const atPath = referenceOf(await login.call("FindByInventoryPath", searchIndex, { inventoryPath }));
  if (atPath?.type === TYPE) return atPath;

  const all = await withViews(login, [rootFolder], [TYPE], (start) =>
    retrieve(login, { properties: { [TYPE]: ["name"] }, start, follow: ["view"] }),
  );
  const [found, another] = all.filter((each) => each.id === name || text(valueOf(each, "name")) === name);
  if (another) throw new VSphereError(`Several datacenters are named "${name}". Give its path in \`datacenters\``);
  if (found) return { type: TYPE, id: found.id };
  throw new VSphereError(`No datacenter "${name}" is visible. Correct \`datacenters\`, or grant Read-only on it`);
}
