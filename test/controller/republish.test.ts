/** A VM comes back without a disk that we detached, and its attachment still says attached. */
import { expect } from "vitest";
import { type Incident, incident } from "../remedies/incident.ts";
import { letPass } from "../remedies/virtual.ts";

/** The VM starts as our detach lands. Gives whether the attachment is still the one that it had. */
async function returnWithoutDisk(it: Incident): Promise<() => boolean> {
  const { uid } = it.attachment.metadata;
  const isKept = () => it.attachment?.metadata.uid === uid && !it.attachment.metadata.deletionTimestamp;
  const holds = () => it.infra.holds(it.machine, it.volume.handle);
  it.strike("crash");
  for (let ms = 0; ms < 60_000 && holds(); ms++) await it.pass(1);
  it.strike("start");
  await it.until(60_000, () => it.status?.recoveries?.[0]?.outcome === "Returned" || undefined);
  expect({ holds: holds(), kept: isKept() }).toEqual({ holds: false, kept: true });
  return isKept;
}

incident("vSphere's attacher is left to publish the disk, though it has a leader to elect first", {}, async (it) => {
  it.strike("attacherDown", 75_000);
  const isKept = await returnWithoutDisk(it);

  await letPass(it, "DiskMissing");

  await it.expectPodsToRun();
  expect(isKept()).toBe(true);
});

incident("the attachment is renewed once that attacher has let its turn pass", {}, async (it) => {
  it.strike("attacherDown", 200_000);
  const isKept = await returnWithoutDisk(it);

  await it.pass(180_000);
  expect(isKept()).toBe(true);
  await it.pass(120_000);
  expect(isKept()).toBe(false);
});
