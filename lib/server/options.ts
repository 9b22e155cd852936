// Apart from the server itself, so that the command line can describe it without loading it.
import { stat } from 'node:fs/promises';
import { isIPv4 } from 'node:net';
import { badOptions, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';

export const DEFAULT_BODY_SIZE = 2 ** 28;
const limit = s.integer(1, s.INT32_MAX);

export const accessFields = {
  host: s.option(s.string, 'any but loopback needs an API key', {
    default: '127.0.0.1',
    argument: 'address',
  }),
  port: s.option(s.integer(0, 65_535), '0 takes a free one', { default: 8000 }),
  apiKey: s.option(s.string, 'which requests must bear', { argument: 'key', shown: 'COPPICE_API_KEY' }),
  weightsRoot: s.option(s.string, 'where requests may load weights and adapters from', {
    argument: 'folder',
    shown: 'nowhere',
  }),
};

export const limitFields = {
  maxBodySize: s.option(s.size, 'of a JSON request', { default: DEFAULT_BODY_SIZE, shown: '256M' }),
  maxUploadSize: s.option(s.size, 'of weights', { shown: 'the model in float32, plus 10%' }),
  maxN: s.option(limit, 'samples of one prompt', { default: 4096 }),
  maxSequences: s.option(limit, 'of one request', { default: 65_536 }),
  maxQueued: s.option(limit, 'unfinished sequences of all requests', { default: 262_144 }),
  maxLogprobs: s.option(limit, 'likeliest tokens at each position', { default: 128 }),
  maxReplyLogprobs: s.option(limit, 'sequences x tokens x top logprobs', { default: 2 ** 20 }),
};

type AccessOptions = s.OutputOf<typeof accessFields>;

export interface Settings extends AccessOptions, s.OutputOf<typeof limitFields> {
  /** The hub id or folder that was loaded, and what requests call it if that differs. */
  model: string;
  servedModelName?: string;
  /** Folders by name, loaded before the first request. */
  adapter?: Readonly<Record<string, string>>;
  /** Turns the names of options in a message into the words by which the operator knows them. */
  formatMessage(message: string): string;
}

export function isLoopback(host: string): boolean {
  return (isIPv4(host) && host.startsWith('127.')) || ['localhost', '::1', '[::1]'].includes(host);
}

export async function checkAccessOptions({ host, apiKey, weightsRoot }: AccessOptions): Promise<void> {
  if (apiKey !== undefined && !/^[\x21-\x7e]+$/.test(apiKey))
    throw badOptions('`apiKey`: expected printable ASCII without spaces');
  if (apiKey === undefined && !isLoopback(host))
    throw invalid('`host`', 'a loopback address, unless `apiKey` or COPPICE_API_KEY is set', host);
  if (weightsRoot !== undefined && !(await stat(weightsRoot).catch(() => null))?.isDirectory())
    throw invalid('`weightsRoot`', 'a folder', weightsRoot);
}
