// The events, as the tensorboard package reads them.
import { appendFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { startChild } from '../../bench/systems/child.js';
import { MetricsLog } from '../../lib/data/metrics/log.js';
import { expectClose } from '../expect.js';
import { requirePython } from '../reference/python.js';
import { scratchFolder } from './scratch.js';

const SCRIPT = fileURLToPath(new URL('read_events.py', import.meta.url));
const LONG = `eval/${'é🌳'.repeat(40)}`;

test('TensorBoard has each step once, while a run goes on and after a resume that dropped steps', async (context) => {
  const reader = startChild(requirePython(context), [SCRIPT]);
  onTestFinished(() => reader.close());
  const folder = scratchFolder();
  const events = join(folder, 'tensorboard');
  async function expectScalars(expected: Record<string, number[][]>): Promise<number[]> {
    const { views, times } = await reader.ask<{ views: object[]; times: number[] }>({ folder: events });
    expect(views).toEqual([expected, expected, expected]);
    return times;
  }

  const first = await MetricsLog.open(folder, { step: -1 });
  await first.append({ step: 0, seconds: 1, [LONG]: -1e-30, 'train/kl': NaN });
  for (const step of [1, 2, 3, 4]) await first.append({ step, seconds: 10 * step, 'train/loss': step / 10 });
  const losses = [1, 2, 3, 4].map((step) => [step, Math.fround(step / 10)]);
  const evaluated = { [LONG]: [[0, Math.fround(-1e-30)]] };
  await expectScalars({ ...evaluated, 'train/loss': losses });
  await first.close();
  appendFileSync(join(events, readdirSync(events)[0]), Buffer.from([40, 0, 0]));

  const second = await MetricsLog.open(folder, { step: 2 });
  const times = await expectScalars({ ...evaluated, 'train/loss': losses.slice(0, 2) });
  expectClose([times[1] - times[0]], [10], 1e-3);
  for (const step of [3, 2 ** 33]) await second.append({ step, seconds: 50, 'train/loss': 0 });
  await second.close();
  await expectScalars({ ...evaluated, 'train/loss': [...losses.slice(0, 2), [3, 0], [2 ** 33, 0]] });
});
