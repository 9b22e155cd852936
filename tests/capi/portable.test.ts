// What needs no C library. tests/capi/library.check.ts runs compiled objectives.
import { expect, test } from 'vitest';
import { objectives } from '../../lib/index.js';
import { portableText } from '../../lib/kernels/loss/portable.js';
import { start } from '../cli/coppice.js';
import { presetTable } from './preset-table.js';

const objectiveCommand = (name: string, options: string) =>
  start('objective', { options }, { wrapper: ['sh', '-c', `exec "$@" ${name}`, 'sh'] }).exit;

test("the C library's presets are those of lib/objectives", async () => {
  await expect(presetTable()).toMatchFileSnapshot('../../native/capi/preset_table.inc');
});

test('a name that the format cannot hold is refused', () => {
  expect(() => portableText(objectives.grpo({ clipLow: 'my width' }))).toThrow(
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
    stdout: portableText(objectives.drGrpo({ maxLength: 37 })),
  });
  expect(badName).toMatchObject({
    code: 2,
    stdout: '',
    stderr: expect.stringMatching(/one of .*grpo.*'gpro'/),
  });
  expect(badOption).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('beta: expected') });
});
