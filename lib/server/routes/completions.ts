// OpenAI's route for text, and vLLM's for ids in and ids out.
import { CoppiceError, invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { ids } from '../../remote/wire.js';
import * as f from '../fields.js';
import { candidatesByText, logprobsContent, type Position } from '../logprobs.js';
import type { Delta } from '../sampling.js';
import type { App, Service } from '../service.js';
import { codePoints, TextStream } from '../text.js';
import { openAiFields, reply, requestFields, samplingFields } from '../vllm.js';

const completionBody = f.request({
  ...openAiFields,
  prompt: f.oneOrMore(f.textsOrIds, f.isTextOrIds),
  max_tokens: s.optional(s.nullable(s.integer(0)), 16),
  logprobs: f.count,
  echo: f.off,
  add_special_tokens: f.on,
  suffix: f.neutral(''),
});

const inferenceBody = f.request({
  ...requestFields,
  token_ids: ids,
  sampling_params: s.optional(
    f.request({
      ...samplingFields,
      max_tokens: f.count,
      logprobs: f.count,
      detokenize: f.flag, // the reply has no text either way
      return_token_ids: f.flag, // and it has the ids either way
      output_kind: f.neutral(2), // the final output alone
    }),
    {},
  ),
});

type Body = s.Output<typeof completionBody>;

/** A prompt as `echo` puts it before a choice. */
type Echo = ReturnType<typeof makeEcho>;

function makeEcho({ vocabulary }: Service, body: Body, index: number, prompt: readonly number[]) {
  const given = body.prompt[index];
  const isText = typeof given === 'string';
  const skipsSpecialTokens = !isText && (body.skip_special_tokens ?? true);
  const options = { stop: [], stopTokens: new Set<number>(), includesStop: false, skipsSpecialTokens };
  const { text, offsets } = new TextStream(vocabulary, options).push(prompt, 'length');
  const echo = { text, offsets, firstToken: prompt[0] };
  if (!isText || !text.includes(given)) return echo;
  // What the tokenizer put around the text, such as a BOS, takes no room.
  const [start, length] = [codePoints(text.slice(0, text.lastIndexOf(given))), codePoints(given)];
  return { ...echo, text: given, offsets: offsets.map((at) => Math.min(Math.max(at - start, 0), length)) };
}

/** In the first delta of a choice, an echoed prompt comes before the sampled tokens. */
function choiceLogprobs(spell: (id: number) => string, delta: Delta, echoed: Position[], echo?: Echo) {
  const shown = delta.isFirst ? echo : undefined;
  const positions = shown ? [...echoed, ...delta.positions] : delta.positions;
  const [firstToken, noValue] = shown ? [[shown.firstToken], [null]] : [[], []];
  const start = echo ? codePoints(echo.text) : 0;
  return {
    tokens: [...firstToken, ...positions.map(({ id }) => id)].map(spell),
    token_logprobs: [...noValue, ...positions.map(({ logprob }) => logprob)],
    top_logprobs: [...noValue, ...positions.map((position) => candidatesByText(position, spell))],
    text_offset: [...(shown?.offsets ?? []), ...delta.offsets.map((offset) => start + offset)],
  };
}

export function addCompletionRoutes(app: App, service: Service): void {
  app.post('/v1/completions', async (c) => {
    const body = await service.body(c, completionBody);
    service.admission.countSamples(body.prompt.map(() => body.n)); // before the work of tokenizing
    const prompts = await service.promptIds('prompt', body.prompt, body.add_special_tokens);
    const topLogprobs = service.topCount('logprobs', body.logprobs);
    const echoes = body.echo ? prompts.map((prompt, i) => makeEcho(service, body, i, prompt)) : [];
    const scoresEcho = body.echo && body.logprobs !== undefined;
    const { logprobs_mode: mode } = body;
    if (scoresEcho && mode === 'sampling')
      throw invalid('logprobs_mode', "'tempered' or 'raw', since an echoed prompt was not sampled", mode);
    const spell = (id: number) => service.vocabulary.spell(id, body.return_tokens_as_token_ids);

    return reply(c, service, {
      options: body,
      prompts,
      maxTokens: body.max_tokens,
      topLogprobs,
      idPrefix: 'cmpl',
      objects: ['text_completion', 'text_completion'],
      returnsIds: body.return_token_ids,
      promptIn: 'choice',
      echo: scoresEcho ? 'logprobs' : body.echo ? 'text' : undefined,
      choice(delta, echoed) {
        // Evaluators drop the last entry unseen. Without a new token, that would be one of the prompt's.
        if (scoresEcho && delta.isFirst && delta.positions.length === 0 && delta.finishReason === 'abort') {
          throw new CoppiceError('ABORTED', 'the request was aborted');
        }
        const echo = echoes.at(delta.promptIndex);
        return {
          text: (delta.isFirst && echo ? echo.text : '') + delta.text,
          logprobs: body.logprobs === undefined ? null : choiceLogprobs(spell, delta, echoed, echo),
        };
      },
    });
  });

  app.post('/inference/v1/generate', async (c) => {
    const { token_ids, sampling_params: params, ...rest } = await service.body(c, inferenceBody);
    return reply(c, service, {
      options: { ...rest, ...params },
      prompts: await service.promptIds('token_ids', [token_ids]),
      maxTokens: params.max_tokens,
      topLogprobs: service.topCount('logprobs', params.logprobs),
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
