// The rows that each trainer reads, under its own names.

import { CoppiceError } from '../../core/errors.js';
import { FLOAT, type Shape, type Struct, struct, UNKNOWN } from '../../data/export/shape.js';
import type { Row } from '../../text/record.js';
import type { ExportJob, Layout } from './options.js';
import type { Context, Sample } from './samples.js';
import { passes, type Selection } from './select.js';
import type { VerlTask } from './verl.js';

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
  const names = Object.keys(row).filter((name) => row[name] !== undefined);
  return struct(Object.fromEntries(names.map((name) => [name, declared(name)])));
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
  return {
    input_ids: inputIds,
    completion_mask: completionMask,
    labels: inputIds.map((id, i) => (completionMask[i] ? id : IGNORED)),
  };
}

function verlRow({ conversation, verl, kept }: Sample, { taskId, index, stats }: About): Row {
  const { dataSource, ability, style, groundTruth, extraInfo } = verl as VerlTask;
  const measured = { samples: stats.scored, pass_rate: stats.passRate, mean_reward: stats.meanReward };
  return {
    data_source: dataSource,
    prompt: conversation?.messages,
    ability,
    reward_model: { style, ground_truth: groundTruth },
    extra_info: { ...extraInfo, ...withKept({ index, task_id: taskId, ...measured }, kept) },
  };
}

function withKept(row: Row, kept: Row): Row {
  const taken = Object.keys(kept).find((name) => Object.hasOwn(row, name));
  if (taken === undefined) return { ...row, ...kept };
  throw new CoppiceError('INVALID_ARGUMENT', `\`keep\`: the export has a column '${taken}' of its own`);
}
