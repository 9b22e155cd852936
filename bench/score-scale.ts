// Scoring without a model, at two sizes: npx jiti bench/score-scale.ts --help
import assert from 'node:assert/strict';
import { appendFile } from 'node:fs/promises';
import { join } from 'node:path';
import { column, measurementTable, ratioColumn } from '../lib/bench/harness.js';
import * as s from '../lib/core/schema.js';
import { plural } from '../lib/text/format.js';
import { measure, parseFlags, print, rounds, runJob, temporaryFolder } from './script.js';

const GROUP = 4;
/** A prime, so that stepping by it visits every row once. */
const STRIDE = 1_299_709;
const ROWS_PER_WRITE = 10_000;
const ORDERS = ['adjacent', 'shuffled'] as const;

const options = parseFlags({
  rows: s.option(s.integer(GROUP ** 2), 'of the smaller log; the larger has ten times as many', {
    default: 100_000,
  }),
  rounds: rounds(3),
  orders: s.option(s.list(s.oneOf(ORDERS)), 'of the rows of a group', {
    default: ORDERS,
    argument: 'names...',
  }),
});

/** About 450 bytes, like a GSM8K solution. Task t has t % 4 correct samples. */
function line(index: number): string {
  const [id, sample] = [Math.floor(index / GROUP), index % GROUP];
  const [boxes, each] = [3 + (id % 977), 2 + (id % 89)];
  const total = boxes * each + (sample < id % GROUP ? 0 : 1 + sample);
  const question = `Shop number ${id} receives ${boxes} boxes of apples on Monday morning, and each of the boxes holds ${each} apples. None of them are sold that day. How many apples does the shop have on Monday evening?`;
  const completion = `The shop receives ${boxes} boxes, and every box holds ${each} apples.\nSo it has ${boxes} * ${each} = <<${boxes}*${each}=${total}>>${total} apples, since none of them are sold.\nA: ${total}`;
  return `${JSON.stringify({ id, question, answer: String(boxes * each), completion, source: `model-${sample}` })}\n`;
}

async function writeLog(count: number, stride: number): Promise<string> {
  const path = join(temporaryFolder(), 'log.jsonl');
  for (let start = 0; start < count; start += ROWS_PER_WRITE) {
    const length = Math.min(ROWS_PER_WRITE, count - start);
    await appendFile(path, Array.from({ length }, (_, i) => line(((start + i) * stride) % count)).join(''));
  }
  return path;
}

const out = join(temporaryFolder(), 'run');

async function scoring(count: number, order: string) {
  const data = await writeLog(count, order === 'shuffled' ? STRIDE : 1);
  const run = async () => {
    const { summary, ...spent } = await runJob('score', out, { data, env: 'math' });
    assert.deepEqual([summary.samples, summary.tasks, summary.meanReward], [count, count / GROUP, 0.375]);
    return spent;
  };
  return { name: plural(count, 'row'), run };
}

const tables: string[] = [];
for (const order of options.orders) {
  const counts = [options.rows, 10 * options.rows].map((size) => size - (size % GROUP ** 2));
  const measurements = await measure(
    await Promise.all(counts.map((count) => scoring(count, order))),
    options.rounds,
  );
  tables.push(
    measurementTable(`Groups ${order}`, measurements, {
      Seconds: column((run) => run.seconds),
      Ratio: ratioColumn(measurements[0]),
      'Peak MiB': column((run) => run.peakMiB),
    }),
  );
}
print(...tables);
