import "reflect-metadata";
import { KeyObject, webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";

export interface KeyPair {
  certPem: string;
  keyPem: string;
}

export interface Authority {
  caPem: string;
  /** A serving certificate, for loopback and real pods unless other host names or addresses are given. */
  issue(hosts?: string[]): Promise<KeyPair>;
}

/** Where real pods find the lab's servers. It exists only in the network namespace of `npm run e2e`. */
export const SERVICE_ADDRESS = "10.96.0.1";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;

const newKeys = () => webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
const validity = () => ({ notBefore: new Date(Date.now() - DAY_MS), notAfter: new Date(Date.now() + 30 * DAY_MS) });

export async function createAuthority(name = "lab-ca"): Promise<Authority> {
  const caKeys = await newKeys();
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=${name}`,
    keys: caKeys,
    signingAlgorithm: ALGORITHM,
    ...validity(),
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  return {
    caPem: `${ca.toString("pem")}\n`,
    async issue(hosts = ["127.0.0.1", "localhost", SERVICE_ADDRESS]) {
      const keys = await newKeys();
      const cert = await x509.X509CertificateGenerator.create({
        subject: `CN=${hosts[0]}`,
        issuer: ca.subject,
        publicKey: keys.publicKey,
        signingKey: caKeys.privateKey,
        signingAlgorithm: ALGORITHM,
        ...validity(),
        extensions: [
          new x509.SubjectAlternativeNameExtension(hosts.map((value) => ({ type: isIP(value) ? "ip" : "dns", value }))),
          new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        ],
      });
      const keyPem = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
      return { certPem: `${cert.toString("pem")}\n`, keyPem };
    },
  };
}
