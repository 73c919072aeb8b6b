/** Complete reads through the PropertyCollector. A partial answer is an error, never a shorter result. */
import { isFault, VSphereError } from "../port.ts";
import { describedFault } from "./codec.ts";
import type { Login } from "./session.ts";
import { child, many, refer, type Reference, referenceOf, text, typed, typeOf, type Xml } from "./values.ts";

const PAGE_SIZE = 100;
export const VMS_AND_HOSTS = ["VirtualMachine", "HostSystem"];

export interface Content extends Reference {
  properties: Xml[];
}

export interface Query {
  /** Property paths by object type. */
  properties: Record<string, string[]>;
  start: readonly Reference[];
  /** Properties of the starting objects whose references are read too. */
  follow?: string[];
  /** By object type, the faults that leave a followed object with no properties, and do not fail the read. */
  tolerate?: Record<string, string[]>;
}

export function valueOf({ properties }: Content, name: string): Xml {
  const property = properties.find((each) => text(each, "name") === name);
  return child(property, "val");
}

export function filterSpec({ properties, start, follow = [] }: Query): object {
  return {
    propSet: Object.entries(properties).map(([type, pathSet]) => ({ type, pathSet })),
    objectSet: start.map((object) => ({
      obj: refer(object),
      skip: object.type === "ContainerView",
      selectSet: follow.map((path) => typed("TraversalSpec", { type: object.type, path, skip: false })),
    })),
  };
}

/** An expired login answers with success, and hides NotAuthenticated here. */
export function missingFault(operation: string, object: Xml): VSphereError | undefined {
  const [missing] = many(child(object, "missingSet"));
  if (missing === undefined) return undefined;
  const fault = child(missing, "fault", "fault");
  return describedFault(operation, typeOf(fault) ?? "MissingProperty", fault, text(missing, "path"));
}

export async function retrieve(login: Login, query: Query): Promise<Content[]> {
  const collector = login.service.propertyCollector;
  const contents: Content[] = [];
  const fields = { specSet: filterSpec(query), options: { maxObjects: PAGE_SIZE } };
  let page = await login.call("RetrievePropertiesEx", collector, fields);
  const tokens = new Set<string>();
  for (;;) {
    for (const object of many(child(page, "objects"))) {
      const reference = referenceOf(child(object, "obj"));
      if (!reference) throw new VSphereError("RetrievePropertiesEx answered with an object that has no reference");
      const fault = missingFault("RetrievePropertiesEx", object);
      const followed = !query.start.some(({ id }) => id === reference.id);
      if (fault && !(followed && isFault(fault, ...(query.tolerate?.[reference.type] ?? [])))) throw fault;
      contents.push({ ...reference, properties: fault ? [] : many(child(object, "propSet")) });
    }
    const token = text(page, "token");
    if (token === undefined) return contents;
    if (tokens.has(token)) throw new VSphereError("RetrievePropertiesEx gave the same page twice");
    tokens.add(token);
    page = await login.call("ContinueRetrievePropertiesEx", collector, { token });
    if (page === undefined) throw new VSphereError("ContinueRetrievePropertiesEx ended a list with no page");
  }
}

/** The object, then those that it leads to. Undefined only when vCenter's fault names this very object. */
export async function retrieveOne(
  login: Login,
  object: Reference,
  query: Omit<Query, "start">,
): Promise<[Content, ...Content[]] | undefined> {
  try {
    const contents = await retrieve(login, { ...query, start: [object] });
    const own = contents.find(({ type, id }) => type === object.type && id === object.id);
    if (own?.properties.length) return [own, ...contents.filter((each) => each !== own)];
    throw new VSphereError(`RetrievePropertiesEx said nothing of ${object.id}`);
  } catch (error) {
    if (isFault(error, "ManagedObjectNotFound") && error.object?.type === object.type && error.object.id === object.id)
      return undefined;
    throw error;
  }
}

export function expectReference(operation: string, value: Xml): Reference {
  const reference = referenceOf(value);
  if (!reference) throw new VSphereError(`${operation} answered with no reference`);
  return reference;
}

/** Runs `work` over views of the `types` under `containers`. A view lasts as long as the login unless destroyed. */
export async function withViews<T>(
  login: Login,
  containers: readonly Reference[],
  types: readonly string[],
  work: (views: Reference[]) => Promise<T>,
): Promise<T> {
  const views: Reference[] = [];
  try {
    for (const container of containers) {
      const fields = { container: refer(container), type: types, recursive: true };
      const view = await login.call("CreateContainerView", login.service.viewManager, fields);
      views.push(expectReference("CreateContainerView", view));
    }
    return await work(views);
  } finally {
    for (const view of views) login.call("DestroyView", view).catch(() => {});
  }
}
