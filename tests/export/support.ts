import { mkdirSync } from 'node:fs';
import { ColumnSurvey, type RunRow, STANDARD_COLUMNS } from '../../lib/data/run/columns.js';
import { type Manifest, updateManifest } from '../../lib/data/run/manifest.js';
import { Parts } from '../../lib/data/run/parts.js';
import {
  defineEnvironment,
  environments,
  type RolloutOptions,
  rollout,
  strategies,
} from '../../lib/index.js';
import { runExportJob } from '../../lib/jobs/export/export.js';
import type { ExportJob } from '../../lib/jobs/export/options.js';
import type { Row } from '../../lib/text/record.js';
import { model, newFolder } from '../cli/coppice.js';
import { sampleRow } from '../data/rows.js';
import { scriptedPolicy } from '../rollout/scripted.js';

/** A run folder of these rows. Columns beyond the standard ones count as kept from the input. */
export async function runOf(rows: readonly RunRow[], changes: Partial<Manifest> = {}): Promise<string> {
  const folder = newFolder();
  mkdirSync(folder);
  const survey = new ColumnSurvey();
  const isKept = ([name]: [string, unknown]) => !STANDARD_COLUMNS.some((column) => column.name === name);
  for (const row of rows) survey.add(Object.fromEntries(Object.entries(row).filter(isKept)));
  const columns = [...STANDARD_COLUMNS, ...survey.kept('all')];
  const manifest = await updateManifest(folder, () => ({
    ...{ formatVersion: 1, job: 'score', format: 'jsonl', shards: 1, limit: null, settings: {}, columns },
    sources: { data: { name: 'some/log.v2.jsonl', fingerprint: '' }, env: { name: 'math', fingerprint: '' } },
    createdWith: { coppice: '', instructionSet: '' },
    work: { seconds: 0, generatedTokens: 0, prefilledTokens: 0, cachedTokens: 0 },
    ...changes,
  }));
  if (rows.length > 0) await new Parts(folder, manifest).write(0, 0, rows);
  return folder;
}

/** The rows of a task that was scored without a model. A number is a reward, for a text of its own. */
export function group(id: string, samples: readonly (number | null | Partial<RunRow>)[]): RunRow[] {
  return samples.map((each, i) =>
    sampleRow(id, i, {
      ...{ prompt_ids: null, completion_ids: [], loss_mask: [], text: `text ${i}` },
      ...{ question: `question ${id}`, answer: 7 },
      ...(typeof each === 'object' && each !== null ? each : { reward: each }),
    }),
  );
}

const HAS_FIVE = defineEnvironment({ reward: ({ text }) => Number(text.includes('5')), mainThread: true });

type Scripted = Partial<RolloutOptions<Row>> & { family?: string; keep?: boolean };

/** A real rollout of a policy that writes what `say` returns, two samples a task. */
export async function scriptedRun(say: Parameters<typeof scriptedPolicy>[0], options: Scripted = {}) {
  const { family = 'qwen3', keep = true, chat = true, ...rest } = options;
  const policy = await scriptedPolicy(say, family);
  const tasks = [
    { question: 'Größe 🌳?', answer: 5 },
    { question: 'What is "2 + 3"?\nSay.', answer: 5 },
  ];
  const rows: RunRow[] = [];
  const strategy = strategies.group({ n: 2 });
  for await (const { task, episodes } of rollout({ policy, tasks, chat, strategy, env: HAS_FIVE, ...rest })) {
    for (const episode of episodes) {
      const turns = episode.turns?.map((turn) => ({
        ...turn,
        reply_end: turn.replyEnd,
        tool_calls: turn.toolCalls,
      }));
      rows.push(
        sampleRow(episode.taskId, episode.sample, {
          ...{ prompt_ids: [...(episode.promptIds ?? [])], completion_ids: [...episode.completionIds] },
          ...{ loss_mask: [...episode.lossMask], text: episode.text, turns, reward: episode.reward },
          ...{ finish_reason: episode.finishReason ?? '', error: episode.error, ...(keep && task) },
        }),
      );
    }
  }
  const sources = { model: { name: model(family), fingerprint: '' }, env: { name: 'math', fingerprint: '' } };
  const settings = { noChat: !chat, templateArgs: rest.templateArgs };
  const run = await runOf(rows, { job: 'rollout', sources, settings, chat });
  const rowOf = (id: unknown, sample: unknown) =>
    rows.find((row) => row.task_id === id && row.sample === sample) as RunRow;
  return { run, rowOf, tokenizer: policy.tokenizer };
}

export const rightThenWrong: Parameters<typeof scriptedPolicy>[0] = (_, { sample }) => `It is ${5 + sample}.`;

/** Sample 0 calls both tools and is right; sample 1 guesses. */
export function toolRun(options: Scripted = {}) {
  const call = (name: string, args: object) =>
    `<tool_call>${JSON.stringify({ name, arguments: args })}</tool_call>`;
  const parameters = (properties: object) => ({ type: 'object', properties });
  const env = environments.withTools<Row>({
    system: 'Use {"name": tools}.',
    tools: {
      add: { description: 'a + b', parameters: parameters({ a: { type: 'number' }, b: {} }), run: () => 5 },
      find: {
        description: 'A "}" 🌳',
        parameters: parameters({ word: { type: 'string' } }),
        run: () => 'no',
      },
    },
    ...HAS_FIVE,
  });
  const turns = [`Well.\n${call('add', { a: 2, b: 3.5 })}`, call('find', { word: 'x' }), 'It is 5.'];
  return scriptedRun((_, { sample, turn }) => (sample === 0 ? turns[turn] : 'It is 6.'), { env, ...options });
}

/** Runs an export in this process. `rows` are those printed, and `count` is the number written. */
export async function exported(runs: string | string[], flags: Partial<ExportJob> = {}) {
  const chunks: Uint8Array[] = [];
  const warnings: string[] = [];
  const result = await runExportJob(
    { runs: [runs].flat(), as: 'sft', ...flags },
    { onWarning: (message) => warnings.push(message), print: async (bytes) => chunks.push(bytes) > 0 },
  );
  const text = Buffer.concat(chunks).toString();
  const rows = text.split('\n').flatMap((line) => (line === '' ? [] : JSON.parse(line)));
  return { ...result, count: result.rows, rows, text, warnings };
}
