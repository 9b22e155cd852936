// vLLM's /v1/completions, with its extensions for token ids.
import { commonFields, type Dialect, type Position } from './dialect.js';
import { trialDraw, unsupported } from './draw.js';
import type { Http } from './http.js';
import { STAGES } from './logprob-kinds.js';
import type { Reply } from './reply.js';
import { labelOf, type ServedModel } from './served-model.js';

/** vLLM moves a value beyond these to the bound, and goes on. */
const MIN_TEMPERATURE = 0.01;
const MAX_BIAS = 100;

export async function vllm(http: Http, card: ServedModel, signal: AbortSignal): Promise<Dialect> {
  // The route is there only where the weights can be updated.
  const weights = await http.getAny(['/weight_info'], signal);
  const model = { ...card, label: labelOf(weights?.at('weight_version')) };

  async function complete(prompt: Int32Array, fields: object, signal: AbortSignal): Promise<Reply> {
    const body = {
      model: model.id,
      prompt: [...prompt],
      return_token_ids: true,
      return_tokens_as_token_ids: true,
      ...fields,
    };
    const [choice] = (await http.post('/v1/completions', body, signal)).at('choices').items(1);
    choice.at('prompt_token_ids').expectIds(prompt, 'the prompt (an old vLLM lacks return_token_ids)');
    return choice;
  }

  return {
    name: 'vLLM',
    model,
    taps: { raw: [], processed: STAGES },
    advice:
      'It gives both at temperature 1 without filters or penalties. With --logprobs-mode processed_logprobs it ' +
      'always gives the sampling logprobs, and without filters or penalties both',
    reserve: 0,

    vet({ temperature, logitBias, topP, minP }) {
      if (temperature > 0 && temperature < MIN_TEMPERATURE) {
        throw unsupported('temperature', `vLLM takes 0, or at least ${MIN_TEMPERATURE}`);
      }
      if (Object.values(logitBias).some((bias) => Math.abs(bias) > MAX_BIAS)) {
        throw unsupported('logitBias', `vLLM takes values from -${MAX_BIAS} to ${MAX_BIAS}`);
      }
      return topP < 1 && minP > 0 ? ['vLLM applies min-p before top-p, so it may keep fewer tokens'] : [];
    },

    async sample(prompt, draw, seed, signal) {
      const fields = {
        ...commonFields(draw),
        seed,
        max_tokens: draw.maxTokens,
        min_tokens: draw.minTokens,
        include_stop_str_in_output: false,
        watermarking: false,
        logprobs: draw.topLogprobs,
      };
      const choice = await complete(prompt, fields, signal);
      const ids = choice.at('token_ids').ids();
      const finishReason = choice.at('finish_reason').oneOf('stop', 'length', 'abort');
      if (finishReason === 'length' && ids.length < draw.maxTokens) {
        const cause = 'does the server set max_new_tokens?';
        throw choice.at('token_ids').refuse(`${draw.maxTokens} ids before 'length' (${cause})`);
      }
      return {
        positions: ids.length > 0 ? sampled(choice.at('logprobs'), ids, draw.topLogprobs > 0) : [],
        text: choice.at('text').string(),
        finishReason,
        isStopString: typeof choice.at('stop_reason').value === 'string',
      };
    },

    async score(ids, start, topCount, signal) {
      const fields = { ...commonFields(trialDraw({})), max_tokens: 1, prompt_logprobs: topCount };
      const entries = (await complete(ids, fields, signal)).at('prompt_logprobs').items(ids.length);
      return entries.slice(start).map((entry, i) => ({
        id: ids[start + i],
        value: entry
          .at(ids[start + i])
          .at('logprob')
          .float(),
        top: entry.entries().map(([id, each]) => ({ id: idOf(id, each), value: each.at('logprob').float() })),
      }));
    },
  };
}

function sampled(logprobs: Reply, ids: Int32Array, hasTop: boolean): Position[] {
  const names = logprobs.at('tokens');
  const named = Int32Array.from(names.items(), (name) => idOf(name.string(), name));
  names.expectIds(ids, 'token_ids', named);
  const values = logprobs.at('token_logprobs').floats(ids.length);
  const tops = hasTop ? logprobs.at('top_logprobs').items(ids.length) : [];
  return Array.from(ids, (id, i) => ({
    id,
    value: values[i],
    top: tops[i]?.entries().map(([name, each]) => ({ id: idOf(name, each), value: each.float() })) ?? [],
  }));
}

function idOf(name: string, source: Reply): number {
  const [, digits] = /^(?:token_id:)?(\d{1,9})$/.exec(name) ?? [];
  if (digits) return Number(digits);
  throw source.refuse('a token under its id');
}
