// What needs no C library. tests/capi/library.check.ts runs compiled objectives.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { objectives } from '../../lib/index.js';
import { objectiveText } from '../../lib/kernels/loss/batch.js';
import { start } from '../cli/coppice.js';

const objectiveCommand = (name: string, options: string) =>
  start('objective', { options }, { wrapper: ['sh', '-c', `exec "$@" ${name}`, 'sh'] }).exit;

test('the text is that of version 1', () => {
  const objective = objectives.grpo({ clipHigh: 0.28, entropyCoefficient: 0.01, kl: { coefficient: 0.04 } });
  const stored = readFileSync(new URL('../fixtures/objective-v1.txt', import.meta.url), 'utf8');
  expect(objectiveText(objective)).toBe(stored);
});

test('a name that the format cannot hold is refused', () => {
  expect(() => objectiveText(objectives.grpo({ clipLow: 'my width' }))).toThrow(
    /expected letters.*'my width'/,
  );
});

test('coppice objective prints a preset, and names what is wrong', async () => {
  const [printed, badName, badOption] = await Promise.all([
    objectiveCommand('dr-grpo', '{"maxLength":37}'),
    objectiveCommand('gpro', '{}'),
    objectiveCommand('dpo', '{"beta":-1}'),
  ]);
  expect(printed).toEqual({
    code: 0,
    stderr: '',
    stdout: objectiveText(objectives.drGrpo({ maxLength: 37 })),
  });
  expect(badName).toMatchObject({
    code: 2,
    stdout: '',
    stderr: expect.stringMatching(/one of .*grpo.*'gpro'/),
  });
  expect(badOption).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('beta: expected') });
});
