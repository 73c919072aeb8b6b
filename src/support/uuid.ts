const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

/** In lower case, or undefined if the text is no UUID. All zeros is what firmware gives when it has none. */
export function parseUuid(text: string | undefined): string | undefined {
  const uuid = text?.trim().toLowerCase();
  return uuid !== undefined && UUID.test(uuid) && /[1-9a-f]/.test(uuid) ? uuid : undefined;
}

/** Some guests and firmware report the first three groups with their bytes reversed. */
export function swapByteOrder(uuid: string): string {
  const byte = (at: number): string => uuid.slice(at, at + 2);
  return `${byte(6)}${byte(4)}${byte(2)}${byte(0)}-${byte(11)}${byte(9)}-${byte(16)}${byte(14)}${uuid.slice(18)}`;
}

export function bothOrders(uuid: string): string[] {
  const swapped = swapByteOrder(uuid);
  return swapped === uuid ? [uuid] : [uuid, swapped];
}
