// vLLM's /v1/completions, with its extensions for token ids.
import * as s from '../core/schema.js';
import type { Http } from './http.js';
import { STAGES } from './logprob-kinds.js';
import { type ServedModel, weightsLabel } from './model-card.js';
import { trialParams, unsupported } from './protocol.js';
import { finishReason, type Reply, toLogprob } from './reply.js';
import { type Candidate, commonFields, type Dialect, type Position } from './third-party.js';

/** vLLM moves a value beyond these to the bound, and goes on. */
const MIN_TEMPERATURE = 0.01;
const MAX_BIAS = 100;

export async function vllm(http: Http, card: ServedModel, signal: AbortSignal): Promise<Dialect> {
  // The route is there only where the weights can be updated.
  const weights = await http.getAny(['/weight_info'], signal);
  const model = { ...card, label: weightsLabel(weights?.at('weight_version').value) };

  async function complete(prompt: Int32Array, fields: object, signal: AbortSignal): Promise<Reply> {
    const asIds = { return_token_ids: true, return_tokens_as_token_ids: true };
    const body = { model: model.id, prompt: [...prompt], ...asIds, ...fields };
    const choice = (await http.post('/v1/completions', body, signal)).at('choices').only();
    choice.at('prompt_token_ids').expectIds(prompt, 'the prompt (an old vLLM lacks return_token_ids)');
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
      const ids = choice.at('token_ids').ids();
      const reason = choice.at('finish_reason').read(finishReason);
      if (reason === 'length' && ids.length < params.maxTokens) {
        const cause = 'does the server set max_new_tokens?';
        throw choice.at('token_ids').refuse(`${params.maxTokens} ids before 'length' (${cause})`);
      }
      return {
        positions: ids.length > 0 ? readPositions(choice.at('logprobs'), ids, params.topLogprobs > 0) : [],
        text: choice.at('text').read(s.string),
        finishReason: reason,
        isStopString: typeof choice.at('stop_reason').value === 'string',
      };
    },

    async score(ids, start, topCount, signal) {
      const fields = { ...commonFields(trialParams()), max_tokens: 1, prompt_logprobs: topCount };
      const entries = (await complete(ids, fields, signal)).at('prompt_logprobs');
      entries.list(ids.length, 'an object', (entry) => entry === null || s.isObject(entry));
      return Array.from(ids.subarray(start), (id, i) => {
        const top = readCandidates(entries.at(start + i), (entry) => Object(entry).logprob);
        const own = top.find((candidate) => candidate.id === id);
        if (own) return { ...own, top };
        throw entries.at(start + i).refuse(`the logprob of token ${id}`);
      });
    },
  };
}

function readPositions(logprobs: Reply, ids: Int32Array, hasTop: boolean): Position[] {
  const names = logprobs.at('tokens');
  names.expectIds(
    ids,
    'token_ids',
    names.list<string>(ids.length, 'a token under its id', isName).map(parseId),
  );
  const values = logprobs.at('token_logprobs').floats(ids.length);
  const tops = logprobs.at('top_logprobs');
  if (hasTop) tops.list(ids.length, 'an object', s.isObject);
  return Array.from(ids, (id, i) => ({
    id,
    value: values[i],
    top: hasTop ? readCandidates(tops.at(i)) : [],
  }));
}

/** From an object whose keys name tokens. */
function readCandidates(byName: Reply, pickLogprob = (entry: unknown) => entry): Candidate[] {
  return Object.entries(byName.read(s.object)).map(([name, entry]) => {
    const value = pickLogprob(entry) as number;
    if (isName(name) && Number.isFinite(value)) return { id: parseId(name), value: toLogprob(value) };
    throw byName.refuse('finite logprobs under the ids of tokens');
  });
}

const isName = (name: unknown) => typeof name === 'string' && /^(token_id:)?\d{1,9}$/.test(name);
const parseId = (name: string) => Number(name.replace('token_id:', ''));
