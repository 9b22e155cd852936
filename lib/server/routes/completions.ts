import { z } from 'zod';
import { CoppiceError, invalid } from '../../core/errors.js';
import { candidatesByText, type Position, positionsOf } from '../logprobs.js';
import { type Piece, scorePrompt } from '../sampling.js';
import { count, fields, neutral, textsOrIds } from '../schema.js';
import type { App, Service } from '../service.js';
import { codePoints, TextStream } from '../text-stream.js';
import { openAiFields } from '../vllm-options.js';
import { reply } from '../vllm-reply.js';

const completionBody = fields({
  ...openAiFields,
  prompt: textsOrIds,
  max_tokens: count.nullable().default(16),
  logprobs: count.optional(),
  echo: z.boolean().default(false),
  add_special_tokens: z.boolean().default(true),
  suffix: neutral(''),
});

type Body = z.output<typeof completionBody>;

/** A prompt as `echo` puts it before a choice. */
interface Echo {
  text: string;
  offsets: number[];
  firstToken: number;
  positions: Position[];
}

function echoOf({ vocabulary }: Service, body: Body, index: number, prompt: readonly number[]): Echo {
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

function choiceOf({ vocabulary }: Service, body: Body, piece: Piece, echo: Echo | undefined) {
  const shown = piece.isFirst ? echo : undefined;
  const text = (shown?.text ?? '') + piece.text;
  if (body.logprobs === undefined) return { text, logprobs: null };

  const spell = (id: number) => vocabulary.spell(id, body.return_tokens_as_token_ids);
  const positions = [...(shown?.positions ?? []), ...piece.positions];
  const first = <T>(value: (echoed: Echo) => T) => (shown ? [value(shown)] : []);
  const start = echo ? codePoints(echo.text) : 0;
  const logprobs = {
    tokens: [...first(({ firstToken }) => spell(firstToken)), ...positions.map(({ id }) => spell(id))],
    token_logprobs: [...first(() => null), ...positions.map(({ logprob }) => logprob)],
    top_logprobs: [...first(() => null), ...positions.map((position) => candidatesByText(position, spell))],
    text_offset: [...(shown?.offsets ?? []), ...piece.offsets.map((offset) => start + offset)],
  };
  return { text, logprobs };
}

export function addCompletionRoutes(app: App, service: Service): void {
  app.post('/v1/completions', async (c) => {
    const body = await service.body(c, completionBody);
    service.traffic.countSamples(body.prompt.map(() => body.n)); // before the work of tokenizing
    const prompts = await service.promptIds('prompt', body.prompt, body.add_special_tokens);
    const topLogprobs = service.topCount('logprobs', body.logprobs);
    const echoes = body.echo ? prompts.map((prompt, i) => echoOf(service, body, i, prompt)) : [];
    const scoresEcho = body.echo && body.logprobs !== undefined;
    if (scoresEcho && body.logprobs_mode === 'sampling') {
      throw invalid(
        'logprobs_mode',
        "'tempered' or 'raw', since an echoed prompt was not sampled",
        'sampling',
      );
    }

    return reply(
      c,
      service,
      { options: body, prompts, maxTokens: body.max_tokens, topLogprobs },
      {
        idPrefix: 'cmpl',
        objects: ['text_completion', 'text_completion'],
        returnsIds: body.return_token_ids,
        promptIn: 'choice',
        echoes: body.echo,
        echoesLogprobs: scoresEcho,
        async prepare(scoring) {
          if (!scoresEcho) return;
          const options = {
            ...scoring,
            topLogprobs,
            temperature: body.logprobs_mode === 'raw' ? 1 : body.temperature,
          };
          const scores = await Promise.all(prompts.map((prompt) => scorePrompt(service, prompt, options)));
          for (const [i, score] of scores.entries()) echoes[i].positions = positionsOf(score);
        },
        choice(piece) {
          // Evaluators drop the last entry unseen. Without a new token, that would be one of the prompt's.
          if (scoresEcho && piece.isFirst && piece.positions.length === 0 && piece.finishReason === 'abort') {
            throw new CoppiceError('ABORTED', 'the request was aborted');
          }
          return choiceOf(service, body, piece, echoes[piece.promptIndex]);
        },
      },
    );
  });
}
