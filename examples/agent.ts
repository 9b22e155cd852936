// An agent that looks prices up with a tool: npx jiti examples/agent.ts [MODEL]
// The default model is too small to call tools reliably. Qwen/Qwen3-0.6B is trained for them.
import { Engine, environments, rollout, strategies } from 'coppice';

interface Task {
  question: string;
  total: number;
}

const PRICES = new Map([
  ['saw', 14],
  ['axe', 31],
  ['rope', 6],
]);

const shop = environments.withTools<Task>({
  system: 'Look up the prices that you need, then answer with a number.',
  tools: {
    price: {
      description: 'The price of one item, in euros.',
      parameters: { type: 'object', properties: { item: { type: 'string' } }, required: ['item'] },
      run: ({ item }) => PRICES.get(String(item)) ?? `We sell only: ${[...PRICES.keys()].join(', ')}.`,
    },
  },
  maxTurns: 4,
  weights: { calledTool: 0.1 },
  reward: ({ task, text, turns }) => ({
    correct: Number(text.match(/\d+/g)?.at(-1)) === task.total,
    calledTool: turns.some(({ toolCalls }) => toolCalls.some(({ error }) => !error)),
  }),
});

const policy = await Engine.load(process.argv[2] ?? 'HuggingFaceTB/SmolLM2-135M-Instruct');
const groups = rollout<Task>({
  policy,
  env: shop,
  tasks: [
    { question: 'What does an axe cost?', total: 31 },
    { question: 'What do a saw and two ropes cost?', total: 26 },
  ],
  strategy: strategies.group({ n: 4 }),
  sampling: { maxTokens: 64, temperature: 0.7, seed: 0 },
  templateArgs: { enable_thinking: false },
});

for await (const { task, episodes } of groups) {
  console.log(`\n${task.question}`);
  for (const { sample, turns, reward, lossMask, error } of episodes) {
    const trained = lossMask.reduce((sum, bit) => sum + bit, 0);
    console.log(
      `sample ${sample}: reward ${error ?? reward}, ${trained} of ${lossMask.length} tokens to train on`,
    );
    for (const { text, messages } of turns ?? [])
      console.log(`  ${JSON.stringify(text)} -> ${JSON.stringify(messages)}`);
  }
}
await policy.close();
