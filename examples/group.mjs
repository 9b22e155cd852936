// Sample a group, score it, and fork one sample: node examples/group.mjs [MODEL]
import { Engine } from 'coppice';

const engine = await Engine.load(process.argv[2] ?? 'HuggingFaceTB/SmolLM2-135M-Instruct');
const prompt = [{ role: 'user', content: 'Name a tree that regrows from its stump.' }];

const group = await engine.generate({ prompt, n: 8, maxTokens: 24, topP: 0.95, seed: 0 });
for (const { text } of group) console.log(JSON.stringify(text));

// Scoring gives the very bits that sampling reported.
const [{ promptTokens, tokens, logprobs }] = group;
const [score] = await engine.score({ prompt, completions: [tokens] });
const isExact = score.logprobs.every((logprob, i) => logprob === logprobs[i]);
console.log(`ratio is exactly 1: ${isExact}`);

// A fork is a longer prompt on fresh streams. The cache has all of it already.
const before = engine.stats().prefilledTokens;
const stem = [...promptTokens, ...tokens.subarray(0, tokens.length >> 1)];
await engine.generate({ prompt: stem, n: 4, maxTokens: 12, seed: 0, rngStream: 8 });
console.log(`tokens prefilled for 4 forks: ${engine.stats().prefilledTokens - before}`);

await engine.close();
