/** The metrics address: plain HTTP with no token. */
import { createServer, type Server } from "node:http";
import { messageOf } from "../support/errors.ts";
import { escaped } from "../support/text.ts";

export interface Page {
  status: number;
  body: string;
  contentType?: string;
}

export type Pages = Record<string, () => Page | Promise<Page>>;

/** Neither probe asks a provider or the Lease: a restart would fix nothing there. */
export function probes(isReady: () => boolean): Pages {
  return {
    "/healthz": () => ({ status: 200, body: "ok\n" }),
    "/readyz": () => (isReady() ? { status: 200, body: "ok\n" } : { status: 503, body: "not ready\n" }),
  };
}

export function createHealthServer(pages: Pages): Server {
  async function pageFor(method: string | undefined, path: string): Promise<Page> {
    const page = Object.hasOwn(pages, path) ? pages[path] : undefined;
    if (!page) return { status: 404, body: `Not found. Try ${Object.keys(pages).join(", ")}.\n` };
    if (method !== "GET" && method !== "HEAD") return { status: 405, body: "Use GET.\n" };
    try {
      return await page();
    } catch (error) {
      return { status: 500, body: `${escaped(messageOf(error))}\n` };
    }
  }

  const timeouts = { headersTimeout: 5000, requestTimeout: 10_000, connectionsCheckingInterval: 1000 };
  return createServer(timeouts, (request, response) => {
    void pageFor(request.method, request.url?.split("?")[0] ?? "").then(({ status, body, contentType }) => {
      response.writeHead(status, { "content-type": contentType ?? "text/plain; charset=utf-8" }).end(body);
    });
  });
}
