// OpenAI's route for text, and vLLM's for ids in and ids out.
import { CoppiceError, invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { ids } from '../../remote/wire.js';
import { count, flag, isTextOrIds, neutral, off, on, oneOrMore, request, textsOrIds } from '../fields.js';
import { candidatesByText, logprobsContent, type Position, toPositions } from '../logprobs.js';
import { type Delta, scorePrompt } from '../sampling.js';
import type { App, Service } from '../service.js';
import { codePoints, TextStream } from '../text.js';
import { openAiFields, reply, requestFields, samplingFields } from '../vllm.js';

const completionBody = request({
  ...openAiFields,
  prompt: oneOrMore(textsOrIds, isTextOrIds),
  max_tokens: s.optional(s.nullable(s.integer(0)), 16),
  logprobs: count,
  echo: off,
  add_special_tokens: on,
  suffix: neutral(''),
});

const inferenceBody = request({
  ...requestFields,
  token_ids: ids,
  sampling_params: s.optional(
    request({
      ...samplingFields,
      max_tokens: count,
      logprobs: count,
      detokenize: flag, // the reply has no text either way
      return_token_ids: flag, // and it has the ids either way
      output_kind: neutral(2), // the final output alone
    }),
    {},
  ),
});

type Body = s.Output<typeof completionBody>;

/** A prompt as `echo` puts it before a choice. */
interface Echo {
  text: string;
  offsets: number[];
  firstToken: number;
  positions: Position[];
}

function makeEcho({ vocabulary }: Service, body: Body, index: number, prompt: readonly number[]): Echo {
  const given = body.prompt[index];
  const isText = typeof given === 'string';
  const skipsSpecialTokens = !isText && (body.skip_special_tokens ?? true);
  const options = { stop: [], stopTokens: new Set<number>(), includesStop: false, skipsSpecialTokens };
  const { text, offsets } = new TextStream(vocabulary, options).push(prompt, 'length');
  const echo = { text, offsets, firstToken: prompt[0], positions: [] };
  if (!isText || !text.includes(given)) return echo;
  // What the tokenizer put around the text, such as a BOS, takes no room.
  const [start, length] = [codePoints(text.slice(0, text.lastIndexOf(given))), codePoints(given)];
  return { ...echo, text: given, offsets: offsets.map((at) => Math.min(Math.max(at - start, 0), length)) };
}

function completionChoice({ vocabulary }: Service, body: Body, delta: Delta, echo: Echo | undefined) {
  const shown = delta.isFirst ? echo : undefined;
  const text = (shown?.text ?? '') + delta.text;
  if (body.logprobs === undefined) return { text, logprobs: null };

  const spell = (id: number) => vocabulary.spell(id, body.return_tokens_as_token_ids);
  const positions = [...(shown?.positions ?? []), ...delta.positions];
  const first = <T>(value: (echoed: Echo) => T) => (shown ? [value(shown)] : []);
  const start = echo ? codePoints(echo.text) : 0;
  const logprobs = {
    tokens: [...first(({ firstToken }) => spell(firstToken)), ...positions.map(({ id }) => spell(id))],
    token_logprobs: [...first(() => null), ...positions.map(({ logprob }) => logprob)],
    top_logprobs: [...first(() => null), ...positions.map((position) => candidatesByText(position, spell))],
    text_offset: [...(shown?.offsets ?? []), ...delta.offsets.map((offset) => start + offset)],
  };
  return { text, logprobs };
}

export function addCompletionRoutes(app: App, service: Service): void {
  app.post('/v1/completions', async (c) => {
    const body = await service.body(c, completionBody);
    service.admission.countSamples(body.prompt.map(() => body.n)); // before the work of tokenizing
    const prompts = await service.promptIds('prompt', body.prompt, body.add_special_tokens);
    const topLogprobs = service.topCount('logprobs', body.logprobs);
    const echoes = body.echo ? prompts.map((prompt, i) => makeEcho(service, body, i, prompt)) : [];
    const scoresEcho = body.echo && body.logprobs !== undefined;
    if (scoresEcho && body.logprobs_mode === 'sampling')
      throw invalid(
        'logprobs_mode',
        "'tempered' or 'raw', since an echoed prompt was not sampled",
        'sampling',
      );

    const plan = { options: body, prompts, maxTokens: body.max_tokens, topLogprobs };
    return reply(c, service, plan, {
      idPrefix: 'cmpl',
      objects: ['text_completion', 'text_completion'],
      returnsIds: body.return_token_ids,
      promptIn: 'choice',
      echoes: body.echo,
      echoesLogprobs: scoresEcho,
      async prepare(scoring) {
        if (!scoresEcho) return;
        const temperature = body.logprobs_mode === 'raw' ? 1 : body.temperature;
        const options = { ...scoring, topLogprobs, temperature };
        const scores = await Promise.all(prompts.map((prompt) => scorePrompt(service, prompt, options)));
        for (const [i, score] of scores.entries()) echoes[i].positions = toPositions(score);
      },
      choice(delta) {
        // Evaluators drop the last entry unseen. Without a new token, that would be one of the prompt's.
        if (scoresEcho && delta.isFirst && delta.positions.length === 0 && delta.finishReason === 'abort') {
          throw new CoppiceError('ABORTED', 'the request was aborted');
        }
        return completionChoice(service, body, delta, echoes[delta.promptIndex]);
      },
    });
  });

  app.post('/inference/v1/generate', async (c) => {
    const { token_ids, sampling_params: params, ...request } = await service.body(c, inferenceBody);
    const plan = {
      options: { ...request, ...params },
      prompts: await service.promptIds('token_ids', [token_ids]),
      maxTokens: params.max_tokens ?? null,
      topLogprobs: service.topCount('logprobs', params.logprobs),
    };
    return reply(c, service, plan, {
      idPrefix: 'generate',
      objects: ['generation', 'generation.chunk'],
      returnsIds: true,
      promptIn: 'reply',
      choice: ({ positions }) => ({
        logprobs: params.logprobs === undefined ? null : logprobsContent(positions, service.vocabulary, true),
      }),
    });
  });
}
