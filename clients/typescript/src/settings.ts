import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { createSecureContext } from "node:tls";
import { Code } from "@connectrpc/connect";
import { Http2SessionManager } from "@connectrpc/connect-node";
import { MoorageError } from "./errors.js";

/** Certificates and keys are PEM, as text or bytes. Without `ca`, the public authorities are trusted. */
export interface TlsOptions {
  ca?: string | Buffer;
  cert?: string | Buffer;
  key?: string | Buffer;
  /** The name in the server's certificate, where that is not the host of the address. */
  servername?: string;
}

export interface ClientOptions {
  /** `HOST:PORT` or `unix:PATH`. The default is `MOORAGE_ADDRESS`. */
  address?: string;
  /** The default is `MOORAGE_TOKEN`. */
  token?: string;
  /** The default comes from the `MOORAGE_*` TLS variables. */
  tls?: TlsOptions | boolean;
  /** How long a lost server is tried again. The default is a minute. */
  retryMs?: number;
}

// Well above the least interval that the server allows, or it would drop quiet streams.
const PINGS = { pingIntervalMs: 20_000, pingTimeoutMs: 20_000 };

export function tokenOf(options: ClientOptions): string {
  const token = (options.token ?? process.env.MOORAGE_TOKEN ?? "").trim();
  if (/[^ -~]/.test(token)) throw invalid("TOKEN_INVALID", "a token holds only printable ASCII characters");
  return token;
}

export function sessionOf(address: string, options: ClientOptions): Http2SessionManager {
  const socket = /^unix:(?:\/\/)?(.+)/.exec(address)?.[1];
  if (socket) {
    return new Http2SessionManager("http://localhost", PINGS, { createConnection: () => connect(socket) });
  }
  if (!/^[^/\s@?#]+:\d+$/.test(address) || !URL.canParse(`http://${address}`)) {
    const cure = "set MOORAGE_ADDRESS or the address option";
    throw invalid("INVALID_ADDRESS", `the address "${address}" is neither HOST:PORT nor unix:PATH: ${cure}`);
  }
  const tls = options.tls ?? tlsFromEnvironment();
  if (!tls) return new Http2SessionManager(`http://${address}`, PINGS);
  return new Http2SessionManager(`https://${address}`, PINGS, tls === true ? {} : checked(tls));
}

function checked(tls: TlsOptions): TlsOptions {
  if (!tls.cert !== !tls.key) {
    throw invalid("INVALID_TLS", "mutual TLS needs both a client certificate and its key");
  }
  if (tls.ca && !tls.ca.includes("CERTIFICATE-----")) {
    throw invalid("INVALID_TLS", "the CA certificate holds no certificate in PEM");
  }
  try {
    createSecureContext(tls);
  } catch (error) {
    throw invalid("INVALID_TLS", `cannot use the client certificate and its key: ${String(error)}`);
  }
  return tls;
}

function tlsFromEnvironment(): TlsOptions | false {
  const choice = (process.env.MOORAGE_TLS ?? "").trim().toLowerCase();
  if (["0", "false", "no", "off"].includes(choice)) return false;
  if (!["", "1", "true", "yes", "on"].includes(choice)) {
    throw invalid("INVALID_TLS", `MOORAGE_TLS must be 1 or 0, not "${choice}"`);
  }
  const given = Object.entries({
    ca: readPem("MOORAGE_CA_CERT"),
    cert: readPem("MOORAGE_CLIENT_CERT"),
    key: readPem("MOORAGE_CLIENT_KEY"),
    servername: process.env.MOORAGE_SERVER_NAME,
  }).filter(([, value]) => value);
  return choice || given.length ? Object.fromEntries(given) : false;
}

/** The file that a variable names, or the PEM that it holds. */
function readPem(variable: string): string | undefined {
  const value = process.env[variable];
  if (!value || value.includes("-----BEGIN")) return value;
  let text;
  try {
    text = readFileSync(value, "utf8");
  } catch (error) {
    throw invalid("INVALID_TLS", `cannot read ${variable}: ${String(error)}`);
  }
  if (!text.includes("-----BEGIN")) throw invalid("INVALID_TLS", `${variable} names a file that is not PEM`);
  return text;
}

function invalid(reason: string, message: string): MoorageError {
  return new MoorageError(Code.InvalidArgument, reason, message);
}
