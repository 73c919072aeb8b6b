import { createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { readTextFile } from "../config/sources.ts";
import { ConfigError } from "../support/errors.ts";

export interface TlsFiles {
  certFile: string;
  keyFile: string;
}

/** Throws unless the two files make a pair, which they may not while they are being replaced. */
export async function readKeyPair({ certFile, keyFile }: TlsFiles): Promise<{ cert: string; key: string }> {
  const [cert, key] = await Promise.all([readTextFile(certFile), readTextFile(keyFile)]);
  const leaf = attempt(() => new X509Certificate(cert), `${certFile} holds no certificate. Give one in PEM.`);
  const secret = attempt(() => createPrivateKey(key), `${keyFile} holds no private key. Give one in PEM, unencrypted.`);
  if (!leaf.checkPrivateKey(secret)) {
    throw new ConfigError(`${keyFile} is not the key of the first certificate in ${certFile}. Give a matching pair.`);
  }
  attempt(() => createSecureContext({ cert, key }), `${certFile} can't be served. Check its chain and its key's size.`);
  return { cert, key };
}

function attempt<T>(work: () => T, problem: string): T {
  try {
    return work();
  } catch {
    throw new ConfigError(problem);
  }
}
