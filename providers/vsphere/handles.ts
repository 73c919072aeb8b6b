/** The shapes of a volume handle. Only one of a known shape is a key to look for a disk by. Pure. */
import { parseUuid } from "../../src/support/uuid.ts";

export const isPath = (handle: string): boolean => handle.trimStart().startsWith("[") || /\.vmdk/i.test(handle);
export const isDiskId = (handle: string): boolean => parseUuid(handle) !== undefined;
export const isFileShare = (handle: string): boolean => handle.startsWith("file:") && isDiskId(handle.slice(5));
/** Such as a Tanzu guest cluster's, which names a claim in the Supervisor. */
export const isForeign = (handle: string): boolean => !isDiskId(handle) && !isPath(handle) && !isFileShare(handle);

/** As vCenter and CNS spell an id. */
export const normalId = (handle: string): string => handle.trim().toLowerCase();

/** In-tree PVs may name a datastore with its cluster or folder, space it freely, and leave out `.vmdk`. */
export function normalPath(path: string): string {
  const text = path.trim();
  const end = text.indexOf("]");
  if (!text.startsWith("[") || end < 0) return text;
  const datastore = text.slice(1, end).split("/").at(-1)?.trim();
  const file = text
    .slice(end + 1)
    .trim()
    .replace(/^\//, "");
  return `[${datastore}] ${file}${/\.vmdk$/i.test(file) ? "" : ".vmdk"}`;
}
