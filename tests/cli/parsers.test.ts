import { expect, test } from 'vitest';
import * as parse from '../../lib/cli/parsers.js';
import { scheduledShard } from '../../lib/cli/shard.js';

test('sizes are in powers of 1024', () => {
  expect(['100', '2k', '1.5 MiB', '2GB'].map(parse.size)).toEqual([100, 2048, 1.5 * 2 ** 20, 2 ** 31]);
  for (const text of ['', '0', '-1G', 'G', '2X']) expect(() => parse.size(text)).toThrow(/a size/);
});

test('numbers are decimal, whole and in range', () => {
  expect(['0', '-0', '1e3'].map(parse.integer(0))).toEqual([0, 0, 1000]);
  for (const text of ['', ' ', '0x10', '1.5', '8x', '-1', 'NaN', '9007199254740993']) {
    expect(() => parse.integer(0)(text)).toThrow(/an integer/);
  }
});

test('shards count from 0', () => {
  expect(parse.shard('3/4')).toEqual({ index: 3, count: 4 });
  for (const text of ['4/4', '0/0', '1', '-1/4']) expect(() => parse.shard(text)).toThrow(/from 0 to N-1/);
});

test('repeated lists add up', () => {
  expect(parse.columnMap('Prompt = my text, id=a.b', { answer: 'x' })).toEqual({
    answer: 'x',
    prompt: 'my text',
    id: 'a.b',
  });
  expect(parse.keep('b, c', ['a'])).toEqual(['a', 'b', 'c']);
  expect(() => parse.columnMap('problem=prompt', {})).toThrow(/one of id, prompt, answer/);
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
