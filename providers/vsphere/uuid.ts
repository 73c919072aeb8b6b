import { parseUuid } from "../../src/support/uuid.ts";

/** A node id may also be a providerID, or the guest's serial number `VMware-42 1a …`, or lack its dashes. */
export function uuidInNodeId(id: string): string | undefined {
  const plain = parseUuid(id);
  if (plain) return plain;
  const digits = id.replace(/^\s*(vsphere:\/*|vmware-)/i, "").replaceAll(/[\s{}-]/g, "");
  return parseUuid(digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-"));
}
