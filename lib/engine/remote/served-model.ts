// What a server is, and which of its models is meant, from its model cards.
import { CoppiceError } from '../../errors.js';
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
  /** Only a Coppice server tells these four. `version` is that of its weights when it was asked. */
  fingerprint: string | null;
  version: number | null;
  /** When it started. Its versions count from there. */
  startedAt: number | null;
  vocabSize: number | null;
}

const SERVERS = ['coppice', 'vllm', 'sglang'] as const;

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

  const server = base.at('owned_by').oneOf(...SERVERS);
  const isOurs = server === 'coppice';
  return {
    server,
    id: idOf(card),
    root: rootOf(base),
    adapter: base === card ? null : rootOf(card),
    contextLength: base.at('max_model_len').count(),
    fingerprint: isOurs ? base.at('fingerprint').string() : null,
    version: isOurs ? base.at('version').count() : null,
    startedAt: isOurs ? base.at('created').count() : null,
    vocabSize: isOurs ? base.at('vocab_size').count() : null,
  };
}

/** By content where both tell it, and else by name. */
export function isSameModel(a: ServedModel, b: ServedModel): boolean {
  const isSameBase = a.fingerprint && b.fingerprint ? a.fingerprint === b.fingerprint : a.root === b.root;
  return isSameBase && a.adapter === b.adapter;
}
