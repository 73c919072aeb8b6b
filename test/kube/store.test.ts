import { expect, it } from "vitest";
import { Store } from "../../src/kube/store.ts";

const item = (version: string, uid = "first") => ({ name: "a", uid, version });

it("never goes back in time, even with versions too long for a double", () => {
  const store = new Store();
  for (const version of ["9", "90071992547409921", "90071992547409922", "10"]) store.put(item(version));
  expect(store.get("a")?.version).toBe("90071992547409922");
});

it("keeps a lagging watch from bringing back what we know is gone", () => {
  const store = new Store();
  store.put(item("1"));
  store.tombstone(item("1"));
  store.put(item("2"));
  expect(store.get("a")).toBeUndefined();
  store.put(item("3", "second"));
  store.remove(item("2"));
  expect(store.get("a")?.uid).toBe("second");
});

it("drops what a list lacks, unless it is newer than the list", () => {
  const store = new Store();
  store.put(item("5"));
  store.keepOnly(new Set(), "4");
  expect(store.size).toBe(1);
  store.keepOnly(new Set(), "5");
  expect(store.size).toBe(0);
});

it("moves an object between the groups of an index", () => {
  const store = new Store();
  const byUid = store.index(({ uid }) => [uid]);
  store.put(item("1"));
  store.put(item("2", "second"));
  expect([byUid("first"), byUid("second")]).toEqual([[], [item("2", "second")]]);
});

it("holds a version only of the same object, and none after a restore of etcd", () => {
  const store = new Store();
  const holds = (resourceVersion: string, uid = "first") => store.holds({ name: "a", uid, resourceVersion });
  store.put(item("2"));
  expect([holds("2"), holds("1"), holds("3"), holds("2", "second")]).toEqual([true, false, false, false]);
  store.rewind();
  expect(holds("2")).toBe(false);
});
