/** `nodebridge enroll` and `unenroll`: the hosted chart's Jobs, which alone hold the workload cluster's administrator. */
import { loadSetup } from "../config/load.ts";
import { readTextFile } from "../config/sources.ts";
import { issueKubeconfig, readAdminKubeconfig, SECRETS, using } from "../enroll/credentials.ts";
import { applyObjects, assertServed, NotYet, parseEnrollment, pruneObjects } from "../enroll/objects.ts";
import { isKubeError, KubeError } from "../kube/errors.ts";
import type { KeyRef } from "../provider/config.ts";
import { sleep, systemClock } from "../support/clock.ts";
import { formatDuration } from "../support/duration.ts";
import { ConfigError, messageOf } from "../support/errors.ts";
import { backoffMs } from "../support/retry.ts";
import { cleanUpCluster } from "./cleanup.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { unlessStopped } from "./stop.ts";

interface Flags {
  adminSecret: string;
  adminKey?: string;
  timeout: number;
}

interface EnrollFlags extends Flags {
  objects: string;
  secret: string;
  marker?: string;
  tokenLifetime: number;
}

/** Less than this leaves an hourly renewal little room to fail. */
const SHORT_LIFE_MS = 3 * 3_600_000;

/** `home` is the management cluster. Both Secrets are in the namespace of its context, which is the pod's own. */
async function openHome({ flags }: Invocation<Flags>) {
  if (flags.dryRun) throw new ConfigError('This command has no dry run. "helm template" shows what it would apply.');
  const { client: home, connection, config } = await loadSetup(flags);
  const adminRef: KeyRef = {
    namespace: connection.namespace ?? "default",
    name: flags.adminSecret,
    key: flags.adminKey,
  };
  return { home, config, adminRef, adminName: `Secret ${adminRef.namespace}/${adminRef.name}` };
}

export async function enroll(call: Invocation<EnrollFlags>): Promise<ExitStatus> {
  const { flags, terminal } = call;
  const { home, adminRef, adminName } = await openHome(call);
  const enrollment = parseEnrollment(await readTextFile(flags.objects), flags.objects);
  const target = { namespace: adminRef.namespace, name: flags.secret };
  const targetName = `Secret ${target.namespace}/${target.name}`;
  if (target.name === adminRef.name) throw new ConfigError(`${adminName} would be overwritten. Change --secret.`);

  const expires = await patiently(call, async () => {
    // It goes with the release, so a renewal that runs late does not undo an uninstall.
    const secret = await home.get(SECRETS, target);
    if (!secret) throw new ConfigError(`${targetName} does not exist. The chart makes it: upgrade the release.`);
    const admin = await readAdminKubeconfig(home, adminRef);
    if (!admin) throw new NotYet(`${adminName} does not exist`);
    return using(admin, async (tenant) => {
      await applyObjects(tenant, enrollment);
      for (const title of await pruneObjects(tenant, enrollment)) terminal.line(`Removed ${title}.`);
      await assertServed(tenant, enrollment);
      const issued = await issueKubeconfig(tenant, admin, enrollment.account, flags.tokenLifetime);
      const stringData = { kubeconfig: issued.text, ...(flags.marker && { [flags.marker]: "applied" }) };
      await home.patch(SECRETS, target, { metadata: { uid: secret.metadata.uid }, stringData });
      return issued.expires;
    });
  });
  const { namespace, name } = enrollment.account;
  terminal.line(`${targetName} holds a token of ServiceAccount ${namespace}/${name}, good until ${expires}.`);
  if (Date.parse(expires) - Date.now() < SHORT_LIFE_MS) {
    terminal.note("That is soon. See that the chart's hosted.renewSchedule renews it several times before then.");
  }
  return EXIT.done;
}

export async function unenroll(call: Invocation<Flags & { account: string }>): Promise<ExitStatus> {
  const { flags, terminal } = call;
  const { home, config, adminRef, adminName } = await openHome(call);
  const account = { namespace: config.lease.namespace, name: flags.account };
  const admin = await readAdminKubeconfig(home, adminRef);
  if (!admin) {
    terminal.line(`${adminName} does not exist, as after the workload cluster's deletion. Nothing was removed.`);
    return EXIT.done;
  }
  return using(admin, async (tenant) => {
    const status = await cleanUpCluster({ ...call, flags: { ...flags, yes: true } }, { client: tenant, config });
    if (status !== EXIT.done) return status;
    for (const title of await pruneObjects(tenant, { account, objects: [] })) terminal.line(`Removed ${title}.`);
    return EXIT.done;
  });
}

/** A new cluster has no Secret at first, then no API server, and then one that lacks its namespaces and roles. */
async function patiently<T>({ flags, terminal, stop }: Invocation<Flags>, work: () => Promise<T>): Promise<T> {
  const deadline = systemClock.now() + flags.timeout;
  let said: string | undefined;
  for (let failures = 1; ; failures++) {
    try {
      return await unlessStopped(work(), stop);
    } catch (error) {
      if (!(error instanceof NotYet || error instanceof KubeError) || isKubeError(error, "invalid")) throw error;
      const cause = messageOf(error);
      if (systemClock.now() >= deadline) {
        const remedy = "Check the Secret's name, and that its cluster is up. The next renewal tries again.";
        throw new Error(`Gave up after ${formatDuration(flags.timeout)}: ${cause}\n${remedy}`, { cause: error });
      }
      if (cause !== said) terminal.note(`Waiting: ${(said = cause)}`);
      await unlessStopped(sleep(systemClock, backoffMs(failures, 250, 5000), stop), stop);
    }
  }
}
