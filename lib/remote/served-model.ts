// What a server is, and which of its models is meant, from its model cards.
import { CoppiceError } from '../core/errors.js';
import type { Reply } from './reply.js';

export interface ServedModel {
  server: 'coppice' | 'vllm' | 'sglang';
  /** The name that requests use. */
  id: string;
  /** The hub id or the path that the server loaded the base model from. */
  root: string;
  /** Where it loaded the adapter from, if `id` is one. */
  adapter: string | null;
  contextLength: number;
  /** What a trainer has called the weights that it gave to vLLM or SGLang. */
  label: string | null;
  /** Only a Coppice server tells the rest. `version` is that of its weights when it was asked. */
  fingerprint: string | null;
  version: number | null;
  /** When it started. Its versions count from there. */
  startedAt: number | null;
  vocabSize: number | null;
  adapterFingerprint: string | null;
}

/** By the `owned_by` of their cards. */
const SERVERS = { coppice: 'coppice', vllm: 'vllm', 'vllm-frontend-rs': 'vllm', sglang: 'sglang' } as const;
type Owner = keyof typeof SERVERS;

export function findModel(reply: Reply, url: string, wanted: string | undefined): ServedModel {
  const cards = reply.at('data').items();
  const idOf = (card: Reply) => card.at('id').string();
  const rootOf = (card: Reply) => (card.at('root').isAbsent ? idOf(card) : card.at('root').string());
  const bases = cards.filter((card) => card.at('parent').isAbsent);

  // One model may go by several names.
  const only = new Set(bases.map(rootOf)).size === 1 ? bases[0] : undefined;
  const card =
    wanted === undefined
      ? only
      : (cards.find((each) => idOf(each) === wanted) ?? cards.find((each) => rootOf(each) === wanted));
  if (!card) {
    const got = wanted === undefined ? 'none' : `'${wanted}'`;
    const names = cards.map((each) => `'${idOf(each)}'`).join(', ');
    throw new CoppiceError(
      'MODEL_NOT_FOUND',
      `model: expected one that ${url} serves (${names}), got ${got}`,
    );
  }
  const parent = card.at('parent');
  const base = parent.isAbsent ? card : (bases.find((each) => idOf(each) === parent.value) ?? only);
  if (!base) throw parent.refuse('the id of a base model');

  const server = SERVERS[base.at('owned_by').oneOf(...(Object.keys(SERVERS) as Owner[]))];
  const isOurs = server === 'coppice';
  const own = card.at('fingerprint');
  return {
    server,
    id: idOf(card),
    root: rootOf(base),
    adapter: base === card ? null : rootOf(card),
    contextLength: base.at('max_model_len').count(),
    label: null,
    fingerprint: isOurs ? base.at('fingerprint').string() : null,
    version: isOurs ? base.at('version').count() : null,
    startedAt: isOurs ? base.at('created').count() : null,
    vocabSize: isOurs ? base.at('vocab_size').count() : null,
    adapterFingerprint: base === card || own.isAbsent ? null : own.string(),
  };
}

/** Both servers call the weights that they started with 'default'. */
export function labelOf(version: Reply | undefined): string | null {
  return !version || version.isAbsent || version.value === 'default' ? null : String(version.value);
}

/** By content where both tell it, and else by name. */
export function isSameModel(a: ServedModel, b: ServedModel): boolean {
  const isSame = (content: 'fingerprint' | 'adapterFingerprint', name: 'root' | 'adapter') =>
    a[content] && b[content] ? a[content] === b[content] : a[name] === b[name];
  return isSame('fingerprint', 'root') && isSame('adapterFingerprint', 'adapter');
}
