/** Reads a task's state and fault. */
import { redact } from "../../../src/support/secrets.ts";
import { clip } from "../../../src/support/text.ts";
import type { TaskError, TaskFacts } from "../model.ts";
import { type Content, valueOf } from "./collector.ts";
import { child, many, text, typeOf, type Xml } from "./values.ts";

export const TASK_PROPERTIES = ["info.state", "info.cancelable", "info.error"];

/** A state that we can't read is not an end. */
export function stateOf(task: Content): TaskFacts["state"] {
  const state = text(valueOf(task, "info.state"));
  return state === "success" || state === "error" || state === "queued" ? state : "running";
}

export function taskFacts(task: Content): TaskFacts {
  const state = stateOf(task);
  return {
    state,
    cancelable: text(valueOf(task, "info.cancelable")) === "true",
    error: state === "error" ? errorOf(valueOf(task, "info.error")) : undefined,
  };
}

/** `localizedMessage` is often only "Invalid configuration for device '0'", and the reason is in `faultMessage`. */
function errorOf(error: Xml): TaskError {
  const detail = child(error, "fault");
  const fault = typeOf(detail) ?? "TaskFailed";
  const reasons = many(child(detail, "faultMessage")).flatMap((each) => text(each, "message") ?? []);
  const words = new Set([text(error, "localizedMessage") ?? fault, ...reasons]);
  const index = text(detail, "deviceIndex");
  return {
    fault,
    message: clip(redact([...words].join(" ")), 400),
    deviceIndex: index === undefined ? undefined : Number(index),
  };
}
