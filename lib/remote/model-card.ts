// What a server is, and which of its models is meant, from /v1/models.
import { CoppiceError } from '../core/errors.js';
import * as s from '../core/schema.js';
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
  numerics: { precision: string; kvDtype: string } | null;
  version: number | null;
  /** When it started. Its versions count from there. */
  startedAt: number | null;
  vocabSize: number | null;
  adapterFingerprint: string | null;
}

const text = s.nullish(s.string);
const cardList = s.shape({
  data: s.list(s.shape({ id: s.string, root: text, parent: text, fingerprint: text })),
});
const baseCard = s.shape({
  owned_by: s.oneOf(['coppice', 'vllm', 'vllm-frontend-rs', 'sglang']),
  max_model_len: s.integer(0),
});
const ourCard = s.shape({
  fingerprint: s.string,
  precision: text,
  kv_dtype: text,
  version: s.integer(0),
  created: s.integer(0),
  vocab_size: s.integer(0),
});

export function findModel(reply: Reply, url: string, wanted: string | undefined): ServedModel {
  const cards = reply.read(cardList).data.map((card) => ({ ...card, root: card.root ?? card.id }));
  const bases = cards.filter(({ parent }) => parent == null);
  // One model may go by several names.
  const only = new Set(bases.map(({ root }) => root)).size === 1 ? bases[0] : undefined;
  const named = cards.find(({ id }) => id === wanted) ?? cards.find(({ root }) => root === wanted);
  const card = wanted === undefined ? only : named;
  if (!card) {
    const names = cards.map(({ id }) => `'${id}'`).join(', ');
    const got = wanted === undefined ? 'none' : `'${wanted}'`;
    const message = `model: expected one that ${url} serves (${names}), got ${got}`;
    throw new CoppiceError('MODEL_NOT_FOUND', message);
  }
  const base = bases.includes(card) ? card : (bases.find(({ id }) => id === card.parent) ?? only);
  if (!base) throw reply.at('data', cards.indexOf(card), 'parent').refuse('the id of a base model');

  const described = reply.at('data', cards.indexOf(base));
  const { owned_by: owner, max_model_len: contextLength } = described.read(baseCard);
  const ours = owner === 'coppice' ? described.read(ourCard) : undefined;
  return {
    server: owner === 'vllm-frontend-rs' ? 'vllm' : owner,
    id: card.id,
    root: base.root,
    adapter: base === card ? null : card.root,
    contextLength,
    label: null,
    fingerprint: ours?.fingerprint ?? null,
    numerics: ours?.precision && ours.kv_dtype ? { precision: ours.precision, kvDtype: ours.kv_dtype } : null,
    version: ours?.version ?? null,
    startedAt: ours?.created ?? null,
    vocabSize: ours?.vocab_size ?? null,
    adapterFingerprint: base === card ? null : (card.fingerprint ?? null),
  };
}

/** vLLM and SGLang both call the weights that they started with 'default'. */
export function weightsLabel(version: unknown): string | null {
  return (version ?? 'default') === 'default' ? null : String(version);
}

/** By content where both tell it, and else by name. */
export function isSameModel(a: ServedModel, b: ServedModel): boolean {
  const isSame = (content: 'fingerprint' | 'adapterFingerprint', name: 'root' | 'adapter') =>
    a[content] && b[content] ? a[content] === b[content] : a[name] === b[name];
  return isSame('fingerprint', 'root') && isSame('adapterFingerprint', 'adapter');
}

export function describeModel({
  root,
  adapter,
  fingerprint,
  adapterFingerprint,
  numerics,
}: ServedModel): string {
  const short = (hash: string | null) => (hash ? ` (${hash.slice(0, 8)})` : '');
  const rounding = numerics ? ` at --precision ${numerics.precision} --kv-dtype ${numerics.kvDtype}` : '';
  return `${root}${short(fingerprint)}${rounding}${adapter ? ` with ${adapter}${short(adapterFingerprint)}` : ''}`;
}
