// The rows that each trainer reads, under its own names.

import { badOptions } from '../../core/errors.js';
import { FLOAT, type Shape, type Struct, struct, UNKNOWN } from '../../data/export/shape.js';
import { isConversation } from '../../text/messages.js';
import type { Row } from '../../text/record.js';
import { type ExportJob, isSft, isVerl, type Layout } from './options.js';
import type { Context, Sample } from './samples.js';
import { passes, type Selection } from './select.js';

/** The label that a PyTorch loss passes over. */
const IGNORED = -100;

interface About {
  taskId: string;
  /** Of the row in the export. */
  index: number;
  stats: Selection['stats'];
}

type BuildRow = (pick: readonly Sample[], about: About, job: ExportJob) => Row;

const origin = ({ sample, reward }: Sample, { taskId }: About) => ({ task_id: taskId, sample, reward });

const LAYOUTS: Record<Exclude<Layout, 'verl'>, BuildRow> = {
  sft: ([best], about, job) => ({
    ...(job.tokenized ? tokenColumns(best) : { ...forTrl(best.context), completion: best.completion }),
    ...origin(best, about),
  }),
  kto: ([sample], about, job) => ({
    ...forTrl(sample.context),
    completion: sample.completion,
    label: passes(sample.reward, job),
    ...origin(sample, about),
  }),
  dpo: ([chosen, rejected], { taskId }) => ({
    ...forTrl(chosen.context),
    ...{ chosen: chosen.completion, rejected: rejected.completion, task_id: taskId },
    ...{ chosen_sample: chosen.sample, rejected_sample: rejected.sample },
    ...{ chosen_reward: chosen.reward, rejected_reward: rejected.reward },
  }),
  'verl-sft': ([best], about) => ({
    messages: best.conversation?.messages,
    tools: best.conversation?.tools,
    enable_thinking: best.context.templateArgs?.enable_thinking,
    ...origin(best, about),
  }),
};

/** verl's tasks keep their other columns in `extra_info`. */
export const buildRow: BuildRow = (pick, about, job) =>
  job.as === 'verl' ? verlRow(pick[0], about) : withKept(LAYOUTS[job.as](pick, about, job), pick[0].kept);

/** The types that no row can be trusted to show: a reward may be whole, or null. */
export function declaredShape(row: Row): Struct {
  const declared = (name: string): Shape => {
    if (name === 'extra_info' && 'reward_model' in row)
      return struct({ pass_rate: FLOAT, mean_reward: FLOAT });
    return /^(chosen_|rejected_)?reward$/.test(name) ? FLOAT : UNKNOWN;
  };
  return struct(Object.fromEntries(Object.keys(row).map((name) => [name, declared(name)])));
}

/** TRL parses `tools` from text, which keeps schemas of different shapes apart in any Arrow table. */
function forTrl({ prompt, tools, templateArgs }: Context): Row {
  return { prompt, tools: tools && JSON.stringify(tools), chat_template_kwargs: templateArgs };
}

function tokenColumns({ context, completion }: Sample): Row {
  const prompt = context.prompt as number[];
  const { ids, mask } = completion as { ids: number[]; mask: number[] };
  const inputIds = [...prompt, ...ids];
  const completionMask = [...prompt.map(() => 0), ...mask];
  const labels = inputIds.map((id, i) => (completionMask[i] ? id : IGNORED));
  return { input_ids: inputIds, completion_mask: completionMask, labels };
}

function verlRow({ conversation, verl, kept }: Sample, { taskId, index, stats }: About): Row {
  const extra_info = { ...verl?.extra_info, ...withKept({ index, task_id: taskId, ...stats }, kept) };
  return { data_source: verl?.data_source, prompt: conversation?.messages, ...verl, extra_info };
}

function withKept(row: Row, kept: Row): Row {
  const taken = Object.keys(kept).find((name) => Object.hasOwn(row, name));
  if (taken === undefined) return { ...row, ...kept };
  throw badOptions(`\`keep\`: the export has a column '${taken}' of its own`);
}

/** Why a row would load without complaint, and train on something else than was meant. */
export function* findPitfalls({ context, completion, verl }: Sample, job: ExportJob): Generator<string> {
  const { prompt, tools, templateArgs } = context;
  if (!isVerl(job) && Array.isArray(completion) && completion.length > 1) {
    const fix = isSft(job) ? '; use `tokenized`, or assistant_only_loss=True' : '';
    yield `TRL counts the environment's replies as part of a completion${fix}`;
  }
  if (job.as === 'verl-sft' && isConversation(prompt) && prompt.some(({ role }) => role === 'assistant'))
    yield 'verl trains on every assistant message, those in the prompt too';
  if (verl && tools) yield 'verl takes tools from its tool_config_path, so they are not exported';
  if (verl && templateArgs)
    yield `give verl data.apply_chat_template_kwargs=${JSON.stringify(templateArgs)}, as the run had`;
}
