// A selected task's rows, as the page's script takes them.

import type { RunRow } from '../../data/run/columns.js';
import { clipped, valueText } from '../../text/format.js';
import { isRow } from '../../text/record.js';
import type { Message, Sample, Side, Tokens, Turn } from '../browser/data.js';
import { lengthOf, perToken } from '../figures/measure.js';
import type { OpenRun } from '../open-run.js';
import type { Selected } from './selection.js';
import type { Speller } from './token-text.js';

const MAX_TEXT = 200_000;

const shown = (value: unknown, length = MAX_TEXT) =>
  value == null ? null : clipped(valueText(value), length);
const numberIn = (value: unknown) => (Number.isFinite(value) ? (value as number) : null);

export async function sideOf({ rows, samples }: Selected, run: OpenRun, spell?: Speller): Promise<Side> {
  const promptIds = rows.find(({ prompt_ids }) => prompt_ids)?.prompt_ids;
  const fullPrompt = shown(promptIds && spell?.(promptIds).join(''));
  const prompt = run.cells.find(rows[0], 'prompt');
  const answers = await run.readAnswers?.(rows);
  return {
    prompt: messagesOf(prompt ?? fullPrompt),
    fullPrompt: prompt === undefined ? null : fullPrompt,
    answer: shown(run.cells.find(rows[0], 'answer')),
    sampleCount: samples,
    samples: rows.map(
      (row, i): Sample => ({
        sample: row.sample,
        parent: row.parent,
        forkAt: row.fork_at,
        length: lengthOf(row),
        reward: row.reward,
        rewardParts: Object.entries(row.reward_parts ?? {}).map(([name, value]) => [name, numberIn(value)]),
        advantage: row.advantage,
        finishReason: row.finish_reason,
        error: shown(row.error, 2000),
        answer: shown(answers?.[i], 40),
        slice: run.byColumn === undefined ? null : shown(row[run.byColumn], 40),
        text: shown(row.text) ?? '',
        turns: Array.isArray(row.turns) ? row.turns.filter(isRow).map(turnOf) : [],
        tokens: spell && row.completion_ids.length > 0 ? tokensOf(row, spell) : null,
      }),
    ),
  };
}

function messagesOf(value: unknown): Message[] {
  if (value == null) return [];
  if (!Array.isArray(value) || !value.every(isRow)) return [{ role: '', text: shown(value) ?? '' }];
  return value.map(({ role, content, ...rest }) => ({
    role: shown(role, 40) ?? '',
    text: shown(content ?? rest) ?? '',
  }));
}

function turnOf({ start, end, reply_end, text, messages, reward }: Record<string, unknown>): Turn {
  return {
    start: numberIn(start) ?? 0,
    end: numberIn(end) ?? 0,
    replyEnd: numberIn(reply_end) ?? 0,
    text: shown(text) ?? '',
    reply: messagesOf(messages),
    reward: numberIn(reward),
  };
}

function tokensOf(row: RunRow, spell: Speller): Tokens {
  const { completion_ids: ids, loss_mask: sampled } = row;
  // The policy may stop inside a character, which the reply's bytes must not complete.
  const starts = [...ids.keys()].filter((at) => at === 0 || sampled[at] !== sampled[at - 1]);
  const rounded = (cell: unknown) =>
    perToken(row, cell)?.map((value) => Math.round(value * 1000) / 1000) ?? null;
  return {
    ids,
    pieces: starts.flatMap((start, i) => spell(ids.slice(start, starts[i + 1]))),
    sampled,
    entropy: rounded(row.entropy),
    logprob: rounded(row.logprobs),
    refLogprob: rounded(row.ref_logprobs),
    advantage: rounded(row.token_advantages),
  };
}
