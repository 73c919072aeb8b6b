/** The /v1 routes. `docs/openapi.yaml` is their contract. */
import type { IncomingMessage } from "node:http";
import { because } from "../policy/reasons.ts";
import type { NodeReport, NodeReporter } from "../controller/node-report.ts";
import { auditRequest } from "../report/audit.ts";
import { reportsOf } from "../report/reports.ts";
import type { Log } from "../support/log.ts";
import { clip } from "../support/text.ts";
import type { Caller, Authorizer } from "./auth.ts";
import { readBody } from "./body.ts";
import { Problem, type Reply } from "./problem.ts";

export interface RouteOptions {
  /** Undefined until the cluster has been listed, and again once the process is stopping. */
  reporter: () => NodeReporter | undefined;
  authorizer: Authorizer;
  audit: Log;
}

const ROUTE = /^\/v1\/nodes(?:\/([^/]+)(\/recover)?)?\/?$/;

export class Routes {
  readonly #options: RouteOptions;
  #listing: Promise<NodeReport[]> | undefined;

  constructor(options: RouteOptions) {
    this.#options = options;
  }

  async handle(request: IncomingMessage): Promise<Reply> {
    const { authorizer } = this.#options;
    const [path = "", query] = (request.url ?? "").split(/\?(.*)/);
    const route = ROUTE.exec(path);
    if (!route) {
      const remedy = "Use /v1/nodes, /v1/nodes/NAME or /v1/nodes/NAME/recover.";
      throw new Problem(404, { reason: "NoSuchRoute", message: "There is no such route.", remedy });
    }
    const [, name, recover] = route;
    const allow = recover ? "POST" : "GET";
    if (request.method !== allow) {
      const message = `This route does not take ${request.method}.`;
      throw new Problem(405, { reason: "MethodNotAllowed", message, remedy: `Use ${allow}.` }, { allow });
    }
    const caller = await authorizer.authenticate(request.headers.authorization);
    if (query) {
      const remedy = "Put options such as dryRun in the JSON body.";
      throw new Problem(400, { reason: "BadRequest", message: "No route takes query parameters.", remedy });
    }
    if (name === undefined) return this.#list(caller);
    if (recover) return this.#recover(caller, name, request);
    await authorizer.authorize(caller, { verb: "get", name });
    return { status: 200, body: await this.#reporter(name).report(name, true) };
  }

  async #list(caller: Caller): Promise<Reply> {
    await this.#options.authorizer.authorize(caller, { verb: "list" });
    const reporter = this.#reporter();
    // Concurrent callers share one listing.
    this.#listing ??= reportsOf(reporter, reporter.names()).finally(() => (this.#listing = undefined));
    return { status: 200, body: { nodes: await this.#listing } };
  }

  async #recover(caller: Caller, name: string, incoming: IncomingMessage): Promise<Reply> {
    const { authorizer, audit } = this.#options;
    await authorizer.authorize(caller, { verb: "create", subresource: "recover", name });
    const { dryRun, ...asked } = await readBody(incoming);
    if (asked.powerOff || asked.detachOrphans || asked.confirmFenced !== undefined) {
      await authorizer.authorize(caller, { verb: "create", subresource: "fence", name });
    }
    const reporter = this.#reporter(name);
    if (reporter.lacksCrd && !dryRun) throw new Problem(503, because.noCrd);
    const { report, request, refusal } = await reporter.assess(name, { ...asked, caller: caller.username }, dryRun);
    if (refusal) {
      if (!dryRun) auditRequest(audit, name, request, refusal.reason);
      return { status: 409, body: { error: refusal, report } };
    }
    if (dryRun) return { status: 200, body: { dryRun, report } };
    const filed = await reporter.file(name, request);
    auditRequest(audit, name, request, filed === request ? "Filed" : "AlreadyPending");
    return { status: 202, body: { request: filed, report }, headers: { location: `/v1/nodes/${name}` } };
  }

  #reporter(name?: string): NodeReporter {
    const reporter = this.#options.reporter();
    if (!reporter) {
      const cause = { reason: "NotReady", message: "This replica is starting or stopping.", remedy: "Try again." };
      throw new Problem(503, cause, { "retry-after": "2" });
    }
    if (name === undefined || reporter.knows(name)) return reporter;
    const message = `No Node, NodeVM or attachment has the name ${JSON.stringify(clip(name, 253))}.`;
    throw new Problem(404, { reason: "UnknownNode", message, remedy: "GET /v1/nodes lists the names." });
  }
}
