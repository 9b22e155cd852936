// No kind of logprob is passed off as another.
import { expect, test } from 'vitest';
import type { SamplingOptions } from '../../lib/index.js';
import { expectClose } from '../expect.js';
import { expectRefusal } from '../model/support.js';
import { connect, type MockServer } from './mock-server.js';
import { MockSglang } from './mock-sglang.js';
import { MockVllm } from './mock-vllm.js';

const SETTINGS: SamplingOptions[] = [
  {},
  { temperature: 0.5 },
  { topP: 0.75 },
  { temperature: 0.5, topK: 5 },
  { temperature: 0 },
];
const KINDS = { l: 'logprobs', s: 'samplingLogprobs', r: 'rawLogprobs' } as const;
const request = { prompt: [5, 6, 7], maxTokens: 5, ignoreEos: true, seed: 3, rawLogprobs: true };

/** For each of the settings, the initials of the kinds that were filled in. Their values must be the engine's. */
async function filled(mock: MockServer, { policy }: Awaited<ReturnType<typeof connect>>): Promise<string> {
  const initials = [];
  for (const settings of SETTINGS) {
    const [sample] = await policy.generate({ ...request, ...settings });
    const body = mock.generations.at(-1);
    const seed = body.seed ?? body.sampling_params.sampling_seed;
    const [local] = await mock.engine.generate({ ...request, ...settings, seed });
    const known = Object.entries(KINDS).filter(([, kind]) => sample[kind]);
    for (const [, kind] of known) expectClose(sample[kind] ?? [], local[kind] ?? [], 1e-5);
    initials.push(known.map(([initial]) => initial).join('') || '-');
  }
  return initials.join(' ');
}

test.each([
  ['vLLM', 'raw', 'lsr r lr r lsr'],
  ['vLLM', 'logits', '- - - - s'],
  ['SGLang', 'tempered', 'lsr ls lr l lsr'],
  ['SGLang', 'raw', 'lsr r lr r lsr'],
  ['SGLang', 'processed', '- - - - s'],
] as const)('a probe finds that %s is in the mode %s', async (name, mode, expected) => {
  const mock = await new (name === 'vLLM' ? MockVllm : MockSglang)({ mode }).start();
  expect(await filled(mock, await connect(mock))).toBe(expected);
});

test("with a top-k of 1, SGLang's value may be untempered, and is not passed on", async () => {
  const { policy } = await connect(await new MockSglang().start());
  expect(await policy.generate({ ...request, temperature: 0.7, topK: 1 })).toMatchObject([
    { logprobs: null },
  ]);
});

test('processed logprobs are found by a probe, or stated', async () => {
  const mock = await new MockVllm({ mode: 'processed' }).start();
  expect(await filled(mock, await connect(mock))).toBe('lsr ls s s s');
  mock.intercept = ({ body }, response) =>
    body?.logprobs > 0 && !!response.writeHead(400).end('max_logprobs is 0');
  expect(await filled(mock, await connect(mock, { logprobsMode: 'processed' }))).toBe('lsr ls s s s');
  const unsure = await connect(mock);
  expect(await filled(mock, unsure)).toBe('lsr - - - s');
  expect(unsure.warnings[0]).toContain('a probe could not tell');
  await expectRefusal(connect(mock, { logprobsMode: 'tempered' }), 'INVALID_ARGUMENT', 'raw or processed');
});

test.each([{ presencePenalty: 1 }, { frequencyPenalty: 1 }, { logitBias: { 9: 1 } }, { minTokens: 1 }])(
  'vLLM takes raw logprobs before %j, and SGLang after it',
  async (edit) => {
    const kinds = async (mock: MockServer) => {
      const [sample] = await (await connect(await mock.start())).policy.generate({ ...request, ...edit });
      return Object.values(KINDS).filter((kind) => sample[kind]);
    };
    expect(await kinds(new MockVllm())).toEqual(['logprobs', 'rawLogprobs']);
    expect(await kinds(new MockSglang())).toEqual(['samplingLogprobs']);
  },
);

test('top logprobs are of the kind of `logprobs`, best first', async () => {
  const mock = await new MockSglang().start();
  const settings = { ...request, temperature: 2, topLogprobs: 3 };
  const [{ tokens, topLogprobs }] = await (await connect(mock)).policy.generate(settings);
  const [score] = await mock.engine.score({
    prompt: request.prompt,
    completions: [tokens],
    temperature: 2,
    topLogprobs: 3,
  });
  expect(topLogprobs).toEqual(score.topLogprobs);
});
