import { setImmediate as settled } from "node:timers/promises";
import { expect, test } from "vitest";
import { Admission } from "../../src/controller/admission.ts";

function crowd(admission: Admission, count: number, provider: string, down: boolean) {
  const inside: { index: number; leave: () => void }[] = [];
  for (let index = 0; index < count; index++) {
    void admission.enter(provider, down).then((leave) => inside.push({ index, leave }));
  }
  return inside;
}

test("a crowd is let in a few at a time, in order, until all have had their turn", async () => {
  const inside = crowd(new Admission(), 100, "a", true);
  const order = [];
  for (await settled(); inside.length > 0; await settled()) {
    expect(inside.length).toBe(Math.min(32, 100 - order.length));
    const { index, leave } = inside.shift()!;
    order.push(index);
    leave();
  }
  expect(order).toEqual(Array.from({ length: 100 }, (_, index) => index));
});

test("neither silent kubelets nor another provider's deaths hold up a dead VM", async () => {
  const admission = new Admission();
  crowd(admission, 100, "a", false);
  crowd(admission, 100, "b", true);
  const inside = crowd(admission, 1, "a", true);
  await settled();
  expect(inside).toHaveLength(1);
});
