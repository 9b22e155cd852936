// The input of a job: its options, and what a folder records of it.
import { badOptions } from '../core/errors.js';
import * as s from '../core/schema.js';
import { type ColumnMap, ROLES } from '../data/columns.js';
import type { Manifest } from '../data/run/manifest.js';
import { openSource, sourceFields } from '../data/sources/options.js';
import type { DataSource } from '../data/sources/source.js';
import { openPromptShape } from '../data/tasks/prompt-options.js';
import { type PromptShape, storedPromptShape } from '../data/tasks/prompt-shape.js';
import { LAST_TURNS } from '../data/tasks/task.js';
import type { Context } from './context.js';
import type { Origin } from './resume.js';
import { shardSchema } from './shard.js';
import { settleInputRules } from './stored-rules.js';

const columnMap = s.annotated(
  s.options(Object.fromEntries(ROLES.map((role) => [role, s.optional(s.nonEmpty)]))) as s.Schema<ColumnMap>,
  {
    argument: 'pairs',
    fromText(text, earlier) {
      const map = { ...(earlier as ColumnMap) };
      for (const pair of text.split(',')) {
        const [, name, column] = /^\s*(\w+)\s*=\s*(\S.*?)\s*$/.exec(pair) ?? [];
        const role = ROLES.find((known) => known === name?.toLowerCase());
        if (!role) throw new Error(`Expected ROLE=COLUMN, where ROLE is one of ${ROLES.join(', ')}`);
        map[role] = column;
      }
      return map;
    },
  },
);

const TEXT_OR_FILE = { argument: 'text|@file' };

export const inputFields = {
  ...sourceFields,
  map: s.option(columnMap, 'such as prompt=problem,answer=solution', { default: {}, shown: 'usual names' }),
  limit: s.option(s.count, 'take only the first n tasks'),
  system: s.option(s.string, 'a system prompt for every task', TEXT_OR_FILE),
  promptTemplate: s.option(
    s.string,
    "makes the prompt from a row's columns, such as 'Q: {question}'",
    TEXT_OR_FILE,
  ),
  fewShot: s.option(s.string, 'examples to put before every prompt', { argument: 'file' }),
  shots: s.option(s.integer(0), 'how many of them, from the top (default: all)'),
  chat: s.option(s.boolean, 'send text prompts as they are, without the chat template', { default: true }),
  templateArgs: s.option(s.jsonObject, 'for the chat template, such as {"enable_thinking":false}'),
  skipBadRows: s.option(s.boolean, 'count and skip malformed rows', { default: false }),
};

/** For the jobs that read tasks, those that read logs, and those that may be one of several. */
export const lastTurnField = s.option(
  s.oneOf(LAST_TURNS),
  "what an assistant turn at the end of 'messages' is (default: reference)",
  { argument: 'role' },
);
export const eosField = s.option(
  s.boolean,
  'do not end a completion that was logged as text with the EOS token',
  { default: true },
);
export const shardField = (unit: string) =>
  s.option(shardSchema, `take every nth ${unit}, from the ith; 'auto' or 'auto/n' asks Slurm or Kubernetes`, {
    default: { index: 0, count: 1 },
    shown: '0/1',
  });

export type InputOptions = s.OutputOf<typeof inputFields>;

export interface Input {
  source: DataSource;
  shape: PromptShape;
}

export interface InputRules {
  /** Default true: a run folder has the prompts that it was made with. Otherwise its rows are tasks like any other. */
  keepsRunPrompts?: boolean;
  /** Makes this the held-out input of another, whose shape a file shares. */
  heldOutFrom?: Input;
}

export async function openInput(options: InputOptions, context: Context, rules: InputRules): Promise<Input> {
  const { keepsRunPrompts = true, heldOutFrom } = rules;
  const source = context.own(await openSource(options, { ...context, purpose: heldOutFrom && 'evaluation' }));
  if (heldOutFrom && !source.run) return { source, shape: heldOutFrom.shape };
  const shape = await openPromptShape(options);
  if (!source.run || !keepsRunPrompts) return { source, shape };
  if (shape.isPlain) return { source, shape: storedPromptShape(source.run) };
  const shaping = '`system`, `promptTemplate` and `fewShot`';
  throw badOptions(`${shaping} do not go with a run folder, whose prompts are fixed`);
}

type Inheriting = InputOptions & { eos: boolean; temperature?: number; seed?: number };

/** A run folder supplies the defaults under which its rows were made. */
export function inheritFromRun<Options extends Inheriting>(options: Options, run: Manifest | undefined) {
  const settings = (run?.settings ?? {}) as Partial<Inheriting> & { noChat?: boolean; noEos?: boolean };
  const { prompt, answer } = settings.map ?? {};
  const map: ColumnMap = { ...(prompt && { prompt }), ...(answer && { answer }), ...options.map };
  return {
    ...options,
    temperature: options.temperature ?? settings.temperature ?? 1,
    seed: options.seed ?? settings.seed ?? 0,
    chat: options.chat && !settings.noChat,
    eos: options.eos && !settings.noEos,
    templateArgs: options.templateArgs ?? settings.templateArgs ?? undefined,
    map,
  };
}

/** What a folder records of its input. Throws RUN_MISMATCH if `stored` read the same input by other rules. */
export async function describeInput(
  { source, shape, stored }: Input & { stored: Origin | undefined },
  options: InputOptions & { out: string },
  kind: 'tasks' | 'log',
): Promise<Origin> {
  const { chat, templateArgs = null, map } = options;
  const rules = await settleInputRules({ ...options, source, shape, kind }, stored);
  return {
    settings: { noChat: !chat, templateArgs, map, ...source.settings, ...shape.settings, ...rules },
    sources: { data: { name: source.name, fingerprint: source.fingerprint }, fewShot: shape.source },
  };
}
