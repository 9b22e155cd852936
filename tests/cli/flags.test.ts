import { Command } from 'commander';
import { expect, test } from 'vitest';
import { addRolloutCommand } from '../../lib/cli/rollout.js';
import { scheduledShard } from '../../lib/jobs/shard.js';

/** The value of a flag that is given once for each text. */
function read(name: string, ...texts: string[]): unknown {
  const command = addRolloutCommand(new Command().exitOverride().configureOutput({ writeErr() {} }));
  command.parseOptions(texts.map((text) => `--${name}=${text}`));
  return command.getOptionValue(name.replace(/-(.)/g, (_, letter) => letter.toUpperCase()));
}

test('sizes are in powers of 1024', () => {
  const sizes = ['100', '2k', '1.5 MiB', '2GB'].map((text) => read('cache-size', text));
  expect(sizes).toEqual([100, 2048, 1.5 * 2 ** 20, 2 ** 31]);
  for (const text of ['', '0', '-1G', 'G', '2X']) expect(() => read('cache-size', text)).toThrow(/a size/);
});

test('numbers are decimal, whole and in range', () => {
  expect(['0', '-0', '1e3'].map((text) => read('seed', text))).toEqual([0, 0, 1000]);
  for (const text of ['', ' ', '0x10', '1.5', '8x', '-1', 'NaN', '9007199254740993'])
    expect(() => read('seed', text)).toThrow(/an integer/);
});

test('shards count from 0', () => {
  expect(read('shard', '3/4')).toEqual({ index: 3, count: 4 });
  for (const text of ['4/4', '0/0', '1', '-1/4']) expect(() => read('shard', text)).toThrow(/from 0 to N-1/);
});

test('repeated lists add up', () => {
  expect(read('map', 'answer=x', 'Prompt = my text, id=a.b')).toEqual({
    answer: 'x',
    prompt: 'my text',
    id: 'a.b',
  });
  expect(read('keep', 'a', 'b, c')).toEqual(['a', 'b', 'c']);
  expect(read('reward', 'format=0.5', 'a=b.py')).toEqual([
    { env: 'format', weight: 0.5 },
    { env: 'a=b.py', weight: 1 },
  ]);
  expect(() => read('map', 'problem=prompt')).toThrow(/one of id, prompt, answer/);
  expect(() => read('keep', 'a,,b')).toThrow(/--keep/);
  expect(() => read('reward', 'format=high')).toThrow(/NAME=WEIGHT/);
});

test('--shard auto asks the scheduler', () => {
  const array = (ID: number, MIN: number, MAX: number, COUNT = MAX - MIN + 1) =>
    Object.fromEntries(
      Object.entries({ ID, MIN, MAX, COUNT }).map(([name, n]) => [`SLURM_ARRAY_TASK_${name}`, `${n}`]),
    );
  expect([1, 2, 3].map((id) => scheduledShard(undefined, array(id, 1, 3))).sort()).toEqual([
    '0/3',
    '1/3',
    '2/3',
  ]);
  // One task of that array, submitted again.
  expect(scheduledShard('3', array(2, 2, 2))).toBe(scheduledShard(undefined, array(2, 1, 3)));
  expect(scheduledShard(undefined, { SLURM_PROCID: '2', SLURM_STEP_NUM_TASKS: '5' })).toBe('2/5');
  expect(scheduledShard('8', { JOB_COMPLETION_INDEX: '0' })).toBe('0/8');

  expect(() => scheduledShard(undefined, array(2, 0, 4, 3))).toThrow(/has gaps/);
  expect(() => scheduledShard('2', { ...array(0, 0, 1), SLURM_STEP_NUM_TASKS: '2' })).toThrow(/both/);
  expect(() => scheduledShard(undefined, { JOB_COMPLETION_INDEX: '0' })).toThrow(/auto\/N/);
  // A batch script is one process, however many tasks its job has.
  expect(() => scheduledShard(undefined, { SLURM_PROCID: '0', SLURM_NTASKS: '4' })).toThrow(/under srun/);
});
