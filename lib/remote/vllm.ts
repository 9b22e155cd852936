// vLLM's /v1/completions, with its extensions for token ids.
import * as s from '../core/schema.js';
import type { Http, Reply } from './http.js';
import { STAGES } from './logprob-kinds.js';
import { type ServedModel, weightsLabel } from './model-card.js';
import { finishReason, listOf, logprob, natural, sameIds, trialParams, unsupported } from './protocol.js';
import { type Candidate, commonFields, type Dialect, type Position } from './third-party.js';

/** vLLM moves a value beyond these to the bound, and goes on. */
const MIN_TEMPERATURE = 0.01;
const MAX_BIAS = 100;

const choiceSchema = s.shape({ token_ids: s.list(natural), finish_reason: finishReason, text: s.string });

export async function vllm(http: Http, card: ServedModel, signal: AbortSignal): Promise<Dialect> {
  // The route is there only where the weights can be updated.
  const weights = await http.getAny(['/weight_info'], signal);
  const model = { ...card, label: weightsLabel(weights?.at('weight_version').value) };

  async function complete(prompt: Int32Array, fields: object, signal: AbortSignal): Promise<Reply> {
    const body = {
      model: model.id,
      prompt: [...prompt],
      return_token_ids: true,
      return_tokens_as_token_ids: true,
      ...fields,
    };
    const choice = (await http.post('/v1/completions', body, signal)).only('choices');
    choice.at('prompt_token_ids').read(sameIds(prompt, 'the prompt (an old vLLM lacks return_token_ids)'));
    return choice;
  }

  return {
    name: 'vLLM',
    model,
    modes: { raw: [], processed: STAGES },
    advice:
      'It gives both at temperature 1 without filters or penalties. With --logprobs-mode processed_logprobs it ' +
      'always gives the sampling logprobs, and without filters or penalties both',
    reserve: 0,

    checkParams({ temperature, logitBias, topP, minP }) {
      if (temperature > 0 && temperature < MIN_TEMPERATURE) {
        throw unsupported('temperature', `vLLM takes 0, or at least ${MIN_TEMPERATURE}`);
      }
      if (Object.values(logitBias).some((bias) => Math.abs(bias) > MAX_BIAS)) {
        throw unsupported('logitBias', `vLLM takes values from -${MAX_BIAS} to ${MAX_BIAS}`);
      }
      return topP < 1 && minP > 0 ? ['vLLM applies min-p before top-p, so it may keep fewer tokens'] : [];
    },

    async sample(prompt, params, seed, signal) {
      const fields = {
        ...commonFields(params),
        seed,
        max_tokens: params.maxTokens,
        min_tokens: params.minTokens,
        include_stop_str_in_output: false,
        watermarking: false,
        logprobs: params.topLogprobs,
      };
      const choice = await complete(prompt, fields, signal);
      const { token_ids: ids, finish_reason, text } = choice.read(choiceSchema);
      if (finish_reason === 'length' && ids.length < params.maxTokens) {
        const cause = 'does the server set max_new_tokens?';
        throw choice.at('token_ids').refuse(`${params.maxTokens} ids before 'length' (${cause})`);
      }
      return {
        positions: ids.length > 0 ? readPositions(choice.at('logprobs'), ids, params.topLogprobs > 0) : [],
        text,
        finishReason: finish_reason,
        isStopString: typeof choice.at('stop_reason').value === 'string',
      };
    },

    async score(ids, start, topCount, signal) {
      const fields = { ...commonFields(trialParams()), max_tokens: 1, prompt_logprobs: topCount };
      const entries = (await complete(ids, fields, signal)).at('prompt_logprobs');
      entries.read(listOf(ids.length, s.unknown()));
      return Array.from(ids.subarray(start), (id, i) => ({
        id,
        value: entries.at(start + i, id, 'logprob').read(logprob),
        top: readCandidates(entries.at(start + i), 'logprob'),
      }));
    },
  };
}

function readPositions(logprobs: Reply, ids: number[], hasTop: boolean): Position[] {
  const names = logprobs.at('tokens').read(listOf(ids.length, s.string));
  if (names.some((name, i) => parseId(name, logprobs.at('tokens', i)) !== ids[i]))
    throw logprobs.at('tokens').refuse(`the ${ids.length} ids of token_ids`);
  const values = logprobs.at('token_logprobs').read(listOf(ids.length, logprob));
  const tops = logprobs.at('top_logprobs');
  if (hasTop) tops.read(listOf(ids.length, s.object));
  return ids.map((id, i) => ({ id, value: values[i], top: hasTop ? readCandidates(tops.at(i)) : [] }));
}

/** From an object whose keys name tokens, and whose values have their logprob at `path`. */
function readCandidates(byName: Reply, ...path: string[]): Candidate[] {
  return Object.keys(byName.read(s.object)).map((name) => ({
    id: parseId(name, byName),
    value: byName.at(name, ...path).read(logprob),
  }));
}

function parseId(name: string, source: Reply): number {
  const [, digits] = /^(?:token_id:)?(\d{1,9})$/.exec(name) ?? [];
  if (digits) return Number(digits);
  throw source.refuse('a token under its id');
}
