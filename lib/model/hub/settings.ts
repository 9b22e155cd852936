// The environment variables of huggingface_hub, with its defaults.
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { badOptions } from '../../core/errors.js';
import { INT32_MAX } from '../../core/schema.js';
import { readText } from '../files.js';

const variable = (name: string) => process.env[name]?.trim() || undefined;
const isOn = (name: string) => /^(1|on|yes|true)$/i.test(variable(name) ?? '');

function pathIn(name: string): string | undefined {
  const path = variable(name);
  return path && resolve(path.replace(/^~(?=\/|$)/, homedir));
}

/** Timers overflow beyond 2^31 ms, and a huge value is how people turn a timeout off. */
function timeoutMs(name: string, defaultSeconds: number): number {
  const seconds = Number(variable(name));
  return Math.min(Math.ceil(1000 * (seconds > 0 ? seconds : defaultSeconds)), INT32_MAX);
}

function home(): string {
  return pathIn('HF_HOME') ?? join(pathIn('XDG_CACHE_HOME') ?? join(homedir(), '.cache'), 'huggingface');
}

export function cacheFolder(): string {
  return pathIn('HF_HUB_CACHE') ?? pathIn('HUGGINGFACE_HUB_CACHE') ?? join(home(), 'hub');
}

export function isOffline(): boolean {
  return isOn('HF_HUB_OFFLINE') || isOn('TRANSFORMERS_OFFLINE');
}

export interface Connection {
  /** Ends with a slash. */
  endpoint: URL;
  token: string | undefined;
  usesProxy: boolean;
  metadataTimeoutMs: number;
  /** The longest silence within a download. */
  downloadTimeoutMs: number;
}

export async function readConnection(): Promise<Connection> {
  const endpoint = (variable('HF_ENDPOINT') ?? 'https://huggingface.co').replace(/\/*$/, '/');
  if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint)) {
    // The value is left out, since it may hold a password.
    throw badOptions('HF_ENDPOINT: expected an http:// or https:// URL');
  }
  return {
    endpoint: new URL(endpoint),
    token: variable('HF_TOKEN') ?? (await readText(pathIn('HF_TOKEN_PATH') ?? join(home(), 'token')))?.trim(),
    usesProxy: ['https_proxy', 'HTTPS_PROXY', 'http_proxy', 'HTTP_PROXY'].some(variable),
    metadataTimeoutMs: timeoutMs('HF_HUB_ETAG_TIMEOUT', 10),
    downloadTimeoutMs: timeoutMs('HF_HUB_DOWNLOAD_TIMEOUT', 60),
  };
}
