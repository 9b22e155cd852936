// Apart from the server itself, so that the command line can describe it without loading it.
import { isIPv4 } from 'node:net';
import { CoppiceError, invalid } from '../core/errors.js';

export interface Settings {
  /** The hub id or folder that was loaded. */
  model: string;
  /** What requests call it. Default: `model`. */
  servedModelName?: string;
  host: string;
  port: number;
  apiKey?: string;
  /** Without it, no request may name a path. */
  weightsRoot?: string;
  maxBodySize: number;
  /** Default: the model's size in float32, and a tenth more. */
  maxUploadSize?: number;
  maxN: number;
  maxSequences: number;
  maxQueued: number;
  maxLogprobs: number;
  maxReplyLogprobs: number;
}

export const DEFAULTS = {
  host: '127.0.0.1',
  port: 8000,
  maxBodySize: 2 ** 28,
  maxN: 4096,
  maxSequences: 65_536,
  maxQueued: 262_144,
  maxLogprobs: 128,
  maxReplyLogprobs: 2 ** 20,
} satisfies Partial<Settings>;

export function isLoopback(host: string): boolean {
  return (isIPv4(host) && host.startsWith('127.')) || ['localhost', '::1', '[::1]'].includes(host);
}

export function checkExposure({ host, apiKey }: Pick<Settings, 'host' | 'apiKey'>): void {
  if (apiKey !== undefined && !/^[\x21-\x7e]+$/.test(apiKey)) {
    throw new CoppiceError('INVALID_ARGUMENT', '--api-key: expected printable ASCII without spaces');
  }
  if (apiKey === undefined && !isLoopback(host)) {
    throw invalid('--host', 'a loopback address, unless --api-key or COPPICE_API_KEY is set', host);
  }
}
