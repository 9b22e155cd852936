// Generation for the OpenAI, vLLM and SGLang routes. They differ only in how they write these pieces.
import type { FinishReason, GenerateRequest, NewTokens } from '../policy.js';
import { coalesce } from './coalesce.js';
import { type LogprobsMode, type Position, positionsOf, sampledPositions } from './logprobs.js';
import type { Service } from './service.js';
import { type NewText, type TextOptions, TextStream } from './text-stream.js';

/** One call of the engine. */
export interface Group {
  request: GenerateRequest & { prompt: readonly number[]; n: number };
  /** Which of the request's prompts it continues. */
  promptIndex: number;
  mode: LogprobsMode;
  text: Pick<TextOptions, 'includesStop' | 'skipsSpecialTokens'>;
}

/** The next tokens of a choice. Unstreamed, a choice is one piece. */
export interface Piece extends NewText {
  /** Of the choice, counted through all groups. */
  index: number;
  promptIndex: number;
  isFirst: boolean;
  positions: Position[];
  entropy: Float32Array;
  versions: Int32Array;
  finishReason: FinishReason | null;
}

export type OnPiece = (piece: Piece) => void;

export const idsOf = ({ positions }: Piece): number[] => positions.map(({ id }) => id);

async function sampleGroup(
  { engine, vocabulary }: Service,
  { request, promptIndex, mode, text }: Group,
  { firstIndex, streams, signal }: { firstIndex: number; streams: boolean; signal: AbortSignal },
  onPiece: OnPiece,
): Promise<void> {
  const { stop = [], stopTokens = [], ignoreEos, temperature } = request;
  const options = {
    ...text,
    stop: [stop].flat(),
    stopTokens: new Set([...stopTokens, ...(ignoreEos ? [] : engine.model.eosTokens)]),
  };
  const texts: TextStream[] = [];
  const onTokens = (news: NewTokens): void => {
    const { index, tokens, entropy, versions, finishReason } = news;
    const isFirst = !texts[index];
    texts[index] ??= new TextStream(vocabulary, options);
    onPiece({
      ...texts[index].push(tokens, finishReason),
      index: firstIndex + index,
      promptIndex,
      isFirst,
      positions: sampledPositions(news, mode, temperature),
      entropy,
      versions,
      finishReason,
    });
  };
  const full = { ...request, rawLogprobs: mode === 'raw', signal };
  if (streams) await coalesce((add) => engine.generate({ ...full, onTokens: add }), onTokens);
  else for (const [index, whole] of (await engine.generate(full)).entries()) onTokens({ ...whole, index });
}

export async function sample(
  service: Service,
  groups: readonly Group[],
  options: { streams: boolean; signal: AbortSignal },
  onPiece: OnPiece,
): Promise<void> {
  let nextIndex = 0;
  await Promise.all(
    groups.map((group) => {
      const firstIndex = nextIndex;
      nextIndex += group.request.n;
      return sampleGroup(service, group, { ...options, firstIndex }, onPiece);
    }),
  );
}

export interface PromptScoring {
  adapter: string | undefined;
  temperature: number | undefined;
  topLogprobs: number;
  signal: AbortSignal;
}

/** The positions after `start`: nothing predicts a prompt's first token. */
export async function scorePrompt(
  { engine }: Service,
  prompt: readonly number[],
  options: PromptScoring,
  start = 0,
): Promise<Position[]> {
  if (prompt.length <= start + 1) return [];
  const [context, rest] = [prompt.slice(0, start + 1), prompt.slice(start + 1)];
  const [score] = await engine.score({ ...options, prompt: context, completions: [rest] });
  return positionsOf(score.tokens, score.logprobs, score.topLogprobs);
}
