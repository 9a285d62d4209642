/** Check a client's options, and read them from the environment. No error quotes a value. */

import { readFileSync } from "node:fs";
import { BadSetup } from "./errors.js";

const TIMEOUT_SECONDS = 30;

export interface ClientOptions {
  url: string;
  token: string;
  /** How long a call may wait. It is 30 unless given. */
  timeout_seconds?: number | undefined;
  /** The certificates, in PEM, of the only authorities to trust. */
  ca?: string | undefined;
  /** Told of long silences, and of writes that may be lost. It prints to stderr unless given. */
  warn?: ((message: string) => void) | undefined;
}

export type Env = Record<string, string | undefined>;

export interface Settings {
  url: URL;
  token: string;
  timeoutSeconds: number;
  ca: string | undefined;
  warn: (message: string) => void;
}

export function checkOptions(options: ClientOptions): Settings {
  const { token, ca, timeout_seconds: timeoutSeconds = TIMEOUT_SECONDS } = options;
  if (!/^https?:\/\//i.test(options.url) || !URL.canParse(options.url)) {
    throw new BadSetup(
      "INTENTLOG_URL is not set, or does not look like http://host:port or https://host. " +
        "Set it to the service's address, or load the settings that `intentlog dev` writes.",
    );
  }
  if (typeof token !== "string" || !/^[!-~]{1,256}$/.test(token)) {
    throw new BadSetup(
      "INTENTLOG_TOKEN is not set, or is not a token. Make one with `intentlog token create`.",
    );
  }
  if (typeof timeoutSeconds !== "number" || !(timeoutSeconds > 0)) {
    throw new BadSetup("`timeout_seconds` is a number above 0.");
  }
  if (ca !== undefined && !ca.includes("-----BEGIN CERTIFICATE-----")) {
    throw new BadSetup("INTENTLOG_CA_BUNDLE, or `ca`, holds no certificate in PEM format.");
  }
  const warn = options.warn ?? ((message) => console.warn(`intentlog: ${message}`));
  return { url: new URL(options.url), token, timeoutSeconds, ca, warn };
}

export function optionsFromEnv(env: Env): ClientOptions {
  const { INTENTLOG_CA_BUNDLE: bundle } = env;
  return {
    url: secret(env, "INTENTLOG_URL"),
    token: secret(env, "INTENTLOG_TOKEN"),
    ca: bundle ? readFile("INTENTLOG_CA_BUNDLE", bundle) : undefined,
  };
}

function secret(env: Env, name: string): string {
  const path = env[`${name}_FILE`];
  if (path && env[name]) throw new BadSetup(`Set ${name} or ${name}_FILE, not both.`);
  return (path ? readFile(`${name}_FILE`, path) : (env[name] ?? "")).trim();
}

function readFile(name: string, path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new BadSetup(`${name} names a file that cannot be read (${code}). It takes a path.`);
  }
}
