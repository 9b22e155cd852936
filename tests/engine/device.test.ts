import { existsSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { gpuInfo } from '../../lib/kernels/device.js';
import { job, start, tryRollout } from '../cli/coppice.js';
import { expectRefusal, FAMILIES, fixture } from '../model/support.js';
import { expectLikeTransformers, open } from './support.js';

const gpu = gpuInfo();

describe.runIf(!gpu.usable)('without a GPU', () => {
  test("'auto' takes the CPU, and 'cuda' is refused with the reason", async () => {
    expect((await open(fixture('llama'))).device).toBe('cpu');
    await expectRefusal(open(fixture('llama'), { device: 'cuda' }), 'UNAVAILABLE', gpu.description);
  });

  test('--device cuda leaves nothing to resume, and doctor gives the same reason', async () => {
    const flags = job({ device: 'cuda' });
    const { code, stderr } = await tryRollout(flags);
    expect([code, stderr]).toEqual([1, expect.stringContaining(gpu.description)]);
    expect(existsSync(`${flags.out}/_manifest.json`)).toBe(false);
    expect(await start('doctor', {}).exit).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(gpu.description),
    });
  });
});

test.for(FAMILIES)('%s agrees with transformers on the GPU', async (family, { skip }) => {
  skip(!gpu.usable, gpu.description);
  await expectLikeTransformers(await open(fixture(family), { device: 'cuda' }), family, 5e-5);
});
