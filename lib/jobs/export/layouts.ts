// The rows that each trainer reads, under its own names.

import { CoppiceError } from '../../core/errors.js';
import { FLOAT, type Shape, type Struct, struct, UNKNOWN } from '../../data/export/shape.js';
import type { Row } from '../../text/record.js';
import type { VerlTask } from './ground-truth.js';
import type { ExportJob } from './options.js';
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

export function rowOf(pick: readonly Sample[], about: About, job: ExportJob): Row {
  const [first, second] = pick;
  const { context, completion, kept } = first;
  const origin = { task_id: about.taskId, sample: first.sample, reward: first.reward };
  switch (job.as) {
    case 'sft':
      return withKept(
        { ...(job.tokenized ? tokensOf(first) : { ...forTrl(context), completion }), ...origin },
        kept,
      );
    case 'kto':
      return withKept({ ...forTrl(context), completion, label: passes(first.reward, job), ...origin }, kept);
    case 'dpo':
      return withKept(
        {
          ...{ ...forTrl(context), chosen: completion, rejected: second.completion, task_id: about.taskId },
          ...{ chosen_sample: first.sample, rejected_sample: second.sample },
          ...{ chosen_reward: first.reward, rejected_reward: second.reward },
        },
        kept,
      );
    case 'verl-sft': {
      const { messages, tools } = first.conversation ?? {};
      const thinking = context.templateArgs?.enable_thinking;
      return withKept({ messages, tools, enable_thinking: thinking, ...origin }, kept);
    }
    case 'verl':
      return verlRow(first, about);
  }
}

/** The types that no row can be trusted to show: a reward may be whole, or null. */
export function declaredShape(row: Row): Struct {
  const typeOf = (name: string): Shape => {
    if (name === 'extra_info' && 'reward_model' in row)
      return struct({ pass_rate: FLOAT, mean_reward: FLOAT });
    return /^(chosen_|rejected_)?reward$/.test(name) ? FLOAT : UNKNOWN;
  };
  const names = Object.keys(row).filter((name) => row[name] !== undefined);
  return struct(Object.fromEntries(names.map((name) => [name, typeOf(name)])));
}

/** TRL parses `tools` from text, which keeps schemas of different shapes apart in any Arrow table. */
function forTrl({ prompt, tools, templateArgs }: Context): Row {
  return { prompt, tools: tools && JSON.stringify(tools), chat_template_kwargs: templateArgs };
}

function tokensOf({ context, completion }: Sample): Row {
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
  throw new CoppiceError('INVALID_ARGUMENT', `--keep: the export has a column '${taken}' of its own`);
}
