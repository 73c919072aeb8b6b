/** Replies as a real vCenter spells them, and a provider's port with `nock` in the place of the network. */
import nock from "nock";
import { loadCodecs } from "../../../providers/vsphere/connect.ts";
import { Session } from "../../../providers/vsphere/soap/session.ts";
import { SoapVCenter } from "../../../providers/vsphere/soap/vcenter.ts";
import { DEFAULT_LIMITS } from "../../../src/kube/client.ts";
import { systemClock } from "../../../src/support/clock.ts";
import { silentLog } from "../../../src/support/log.ts";

export const UUID = "421a2b3c-4d5e-6f70-8192-a3b4c5d6e7f8";
export const codecs = await loadCodecs();
export const SETTINGS = {
  endpoint: "127.0.0.1:8443",
  datacenters: [],
  user: "bridge@vsphere.local",
  password: "hunter2-secret",
  insecure: false,
  ca: undefined,
  thumbprint: undefined,
};

export const envelope = (body: string) =>
  `<?xml version="1.0" encoding="UTF-8"?>\n<soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">\n<soapenv:Body>${body}</soapenv:Body>\n</soapenv:Envelope>`;
export const response = (operation: string, inner = "") =>
  envelope(`<${operation}Response xmlns="urn:vim25">${inner}</${operation}Response>`);
export const fault = (type: string, inner = "", words = type): [number, string] => [
  500,
  envelope(
    `<soapenv:Fault><faultcode>ServerFaultCode</faultcode><faultstring>${words}</faultstring><detail><${type}Fault xmlns="urn:vim25" xsi:type="${type}">${inner}</${type}Fault></detail></soapenv:Fault>`,
  ),
];
export const property = (name: string, type: string, value: string, more = "") =>
  `<propSet><name>${name}</name><val ${more} xsi:type="${type}">${value}</val></propSet>`;
export const object = (type: string, id: string, inner: string) =>
  `<objects><obj type="${type}">${id}</obj>${inner}</objects>`;
export const retrieved = (inner: string) => response("RetrievePropertiesEx", `<returnval>${inner}</returnval>`);
export const missing = (type: string) =>
  `<missingSet><path>name</path><fault><fault xsi:type="${type}"></fault><localizedMessage></localizedMessage></fault></missingSet>`;

export const DISK = `<VirtualDevice xsi:type="VirtualDisk"><key>2001</key><backing xsi:type="VirtualDiskFlatVer2BackingInfo"><fileName>[ds] fcd/1.vmdk</fileName></backing><capacityInKB>1024</capacityInKB><vDiskId><id>id-1</id></vDiskId></VirtualDevice>`;
export const VM_REPLY = retrieved(
  object(
    "VirtualMachine",
    "vm-1",
    property("name", "xsd:string", "w1") +
      property("config.uuid", "xsd:string", UUID) +
      property("config.template", "xsd:boolean", "false") +
      property("config.hardware.device", "ArrayOfVirtualDevice", DISK) +
      property("runtime.connectionState", "VirtualMachineConnectionState", "connected") +
      property("runtime.host", "ManagedObjectReference", "host-1", 'type="HostSystem"') +
      property("runtime.powerState", "VirtualMachinePowerState", "poweredOn") +
      property("runtime.vmFailoverInProgress", "xsd:boolean", "false"),
  ) +
    object(
      "HostSystem",
      "host-1",
      property("name", "xsd:string", "esx-1") +
        property("runtime.connectionState", "HostSystemConnectionState", "connected"),
    ),
);

const SERVICE = [
  "rootFolder",
  "propertyCollector",
  "viewManager",
  "searchIndex",
  "sessionManager",
  "authorizationManager",
];
export const SERVICE_CONTENT = response(
  "RetrieveServiceContent",
  `<returnval>${SERVICE.map((name) => `<${name} type="T">${name}</${name}>`).join("")}</returnval>`,
);
type Reply = string | [number, string];

/** `answers` gives each operation's replies in turn; the last one repeats. */
export function wired(
  answers: Record<string, Reply[]>,
  { settings = {}, version = "8.0.3.0", clock = systemClock } = {},
) {
  const sent: { operation: string; path: string; body: string; headers: Record<string, string | null> }[] = [];
  const queues: Record<string, Reply[]> = {
    RetrieveServiceContent: [SERVICE_CONTENT],
    Login: [response("Login", "<returnval><key>session-key</key></returnval>")],
    ...answers,
  };
  const sentOf = (operation: string) => sent.filter((each) => each.operation === operation);
  nock(`https://${SETTINGS.endpoint}`)
    .persist()
    .get(/ServiceVersions\.xml$/)
    .reply(
      200,
      `<namespaces version="1.0"><namespace><name>urn:x</name><version>${version}</version></namespace></namespaces>`,
    )
    .post(/./)
    .reply(async (request: any) => {
      const body = await request.text();
      const operation = /Body><(\w+)/.exec(body)![1]!;
      const headers = { cookie: request.headers.get("cookie"), action: request.headers.get("soapaction") };
      sent.push({ operation, path: new URL(request.url).pathname, body, headers });
      const queue = queues[operation] ?? [response(operation)];
      const reply = queue.length > 1 ? queue.shift()! : queue[0]!;
      const cookie = {
        "set-cookie": `vmware_soap_session="cookie-${sentOf("Login").length}-abcdef"; Path=/; HttpOnly`,
      };
      return typeof reply === "string" ? [200, reply, operation === "Login" ? cookie : {}] : reply;
    });
  const session = new Session({ ...SETTINGS, ...settings }, codecs, {
    clock,
    log: silentLog,
    limits: DEFAULT_LIMITS,
    deadlineMs: 30_000,
    onCall() {},
  });
  return { vCenter: new SoapVCenter(session, clock), session, sentOf };
}
