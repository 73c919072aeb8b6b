/** R2: an error is never a death. */
import { messageOf } from "../support/errors.ts";
import { clip } from "../support/text.ts";
import {
  type Cause,
  type Doubt,
  type Identification,
  type Inspection,
  PROVIDER_ERROR,
  type Verdict,
} from "./interface.ts";
import { CHECK, DELETE_NODEVM } from "./remedies.ts";

/** The incarnation of a VM that we never saw running. */
export const NO_BOOT_SEEN = "none";

export const BAD_RECORD: Cause = {
  reason: "BadRecord",
  message: "The recorded VM id is not one of this provider's.",
  remedy: `Run ${DELETE_NODEVM}, so that the node is matched anew.`,
};

export function unknown(doubt: Doubt, evidence = [doubt.message]): Verdict {
  return { state: "unknown", evidence, ...doubt };
}

/** `api` is what we failed to read, such as "vCenter". */
export function providerError(api: string, error: unknown): Cause {
  return {
    reason: PROVIDER_ERROR,
    message: clip(`Cannot read ${api}. ${messageOf(error)}`),
    remedy: `Run ${CHECK}, which tests the connection and names any missing permission.`,
  };
}

/** It lists no disks, and hands back the memory that was given. `boot` is the last one in that memory. */
export function failedInspection(cause: Cause, memory: string | undefined, boot: string | undefined): Inspection {
  return { state: "unknown", ...cause, evidence: [], incarnation: boot ?? NO_BOOT_SEEN, memory };
}

/** Our outage must not hold up a node whose providerID names another cloud. */
export function failedIdentification(cause: Cause, otherCloud: boolean): Identification {
  return otherCloud ? { kind: "foreign" } : { kind: "unknown", ...cause };
}
