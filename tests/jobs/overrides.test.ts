// Runs of version 0.1 on a model whose EOS only tokenizer_config.json names, which that version did not stop at.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { job, manifestOf, newFolder, rollout, rowsOf, tryRollout } from '../cli/coppice.js';
import { copyOf, patchJson } from '../model/support.js';
import { arithmeticLog, logOf, score } from '../score/support.js';

/** What version 0.1 records for that model. */
const RECORDED = {
  exact: '01b896fafaaba1400207daa81cdb14d1090b964e822d919c55d2bbaf0499a347',
  int8: 'e510ba5c905de037d06c231ca7756c6c5dc33b2650594c177b0e95a12da6f8e2',
};

function modelFolder(): string {
  const folder = copyOf('qwen3');
  patchJson(join(folder, 'generation_config.json'), { eos_token_id: 290 });
  return folder;
}

function record(out: string, fingerprint: string): void {
  const manifest = manifestOf(out);
  Object.assign(manifest.sources.model ?? {}, { fingerprint });
  writeFileSync(join(out, '_manifest.json'), JSON.stringify(manifest));
}

test.each(['exact', 'int8'] as const)(
  'a rollout at %s opens, and its resume is refused by name',
  async (precision) => {
    const flags = job({ model: modelFolder(), precision, 'kv-dtype': 'f32', limit: 1 });
    await rollout(flags);
    record(flags.out, RECORDED[precision]);
    expect(await tryRollout({ ...flags, limit: 2 })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('has the same files, but this version follows its eos_token'),
    });
    expect(await rowsOf(flags.out)).toHaveLength(3);
  },
);

test('a score job samples nothing, and resumes', async () => {
  const [data, flags] = [logOf(arithmeticLog(2)), { model: modelFolder(), out: newFolder() }];
  await score(data, { ...flags, limit: 1 });
  record(flags.out, RECORDED.exact);
  expect(await score(data, flags)).toMatchObject({ storedTasks: 1, tasks: 2 });
});
