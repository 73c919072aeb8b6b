/** What a task may do to a VM, by its `descriptionId`. */
import type { TaskRef } from "./model.ts";

const LEAVES_POWER_ALONE =
  /reconfig|(at|de)tach|createSnapshot|remove(All)?Snapshot|Snapshot\.remove|consolidate|(update|extend)volume|\.(rename|setCustomValue|addTag|removeTag|refreshStorageInfo)$/i;
const CHANGES_DEVICES = /reconfig|attach|detach|revert|^$/i;

/** One that we don't know may. */
export const mayStartVm = ({ kind }: TaskRef): boolean => !LEAVES_POWER_ALONE.test(kind);
export const mayChangeDevices = ({ kind }: TaskRef): boolean => CHANGES_DEVICES.test(kind);
