// A reward with named parts:
//   coppice rollout --model HuggingFaceTB/SmolLM2-135M-Instruct --data examples/arithmetic.jsonl \
//     --env examples/reward.ts --max-tokens 64 --out runs/brief
import { defineEnvironment } from 'coppice';

export default defineEnvironment<{ answer: number }>({
  weights: { brief: 0.2 },

  reward({ task, text, tokens, finishReason }) {
    const lastNumber = text.match(/-?\d+/g)?.at(-1);
    return {
      correct: Number(lastNumber) === task.answer,
      brief: finishReason === 'stop' ? Math.max(0, 1 - tokens.length / 64) : 0,
    };
  },
});
