import * as z from "zod";
import { parseSelector } from "../../src/kube/selector.ts";
import { keyRef, text } from "../../src/provider/config.ts";
import type { ProviderContext } from "../../src/provider/interface.ts";
import { duration } from "../../src/support/duration.ts";

export const HARVESTER_DRIVER = "driver.harvesterhci.io";
export const DEFAULT_DRIVERS = ["csi.kubevirt.io", HARVESTER_DRIVER];
export const NAMESPACE = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

export const schema = z
  .strictObject({
    name: text,
    type: z.literal("kubevirt"),
    namespace: text.toLowerCase().regex(NAMESPACE, "write the name of the namespace that holds the VMs").optional(),
    secretRef: keyRef.optional(),
    kubeconfig: text.optional(),
    configFile: text.optional(),
    configMapRef: keyRef.optional(),
    vmSelector: z
      .string()
      .refine((value) => parseSelector(value) !== undefined, "write a label selector, such as cluster=tenant-a")
      .default(""),
    drivers: z.array(text).min(1, "name at least one CSI driver, or leave the key out").default(DEFAULT_DRIVERS),
    absenceGrace: duration.default(120_000),
    trustAbsence: z.boolean().default(false),
    trustHostTaint: z.boolean().default(false),
  })
  .refine((config) => !(config.secretRef && config.kubeconfig), {
    path: ["kubeconfig"],
    message: "secretRef gives the kubeconfig already; keep one of the two",
  })
  .refine((config) => !(config.configMapRef && config.configFile), {
    path: ["configFile"],
    message: "configMapRef gives the cloud-config already; keep one of the two",
  });

export type KubeVirtConfig = z.output<typeof schema> & Pick<ProviderContext, "byFlags">;

/** What the operator gives the namespace by. */
export const namespaceSetting = ({ byFlags }: KubeVirtConfig): string =>
  byFlags ? "--kubevirt-namespace" : '"namespace"';

/** The keys that verdicts depend on. */
export type Trust = Pick<KubeVirtConfig, "absenceGrace" | "trustAbsence" | "trustHostTaint" | "vmSelector">;
