// From logged text and messages to ids and a loss mask. Logged ids pass through untouched.
import { isConversation } from '../../data/input/task.js';
import { CoppiceError } from '../../errors.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import type { Message, Prompt } from '../../policy.js';
import { isAssistant, sharedLength } from './conversation.js';
import type { LoggedSample } from './sample.js';

/** Stands for an assistant's turn, to learn what a template writes around it. */
const MARK = 'coppice0turn0mark';

export interface EncoderOptions {
  chat: boolean;
  /** Whether a completion that was logged as text gets the token that ends it. */
  eos: boolean;
  templateArgs?: Record<string, unknown>;
}

export interface Encoded {
  promptIds: readonly number[];
  completionIds: readonly number[];
  /** Default: all ones. */
  lossMask?: readonly number[];
  /** Of the assistant's turns, in `completionIds`. */
  spans?: [start: number, end: number][];
}

export class Encoder {
  /** The rows of a group come one after another. */
  #lastPrompt: { key: string; ids: Promise<number[]> } | undefined;

  private constructor(
    private readonly tokenizer: Tokenizer,
    private readonly options: EncoderOptions,
    private readonly ends: {
      text: number | undefined;
      turn: number | undefined;
      all: Set<number | undefined>;
    },
  ) {}

  /** `eosTokens` are the model's, if it is known. */
  static async open(
    tokenizer: Tokenizer,
    eosTokens: readonly number[],
    options: EncoderOptions,
  ): Promise<Encoder> {
    const named = await tokenizer.encode(tokenizer.describe().eos_token ?? '', { addSpecialTokens: false });
    const text = named.length === 1 ? named[0] : eosTokens[0];
    const turn = (tokenizer.hasChatTemplate ? await endOfTurn(tokenizer, options) : undefined) ?? text;
    return new Encoder(tokenizer, options, { text, turn, all: new Set([text, turn, ...eosTokens]) });
  }

  async encode(sample: LoggedSample): Promise<Encoded> {
    const { prompt = [], messages, text = '', completionIds, lossMask } = sample;
    const isChat = this.options.chat && this.tokenizer.hasChatTemplate;
    const opening =
      typeof prompt === 'string' && (isChat || messages) ? [{ role: 'user', content: prompt }] : prompt;
    if (messages && !completionIds) {
      if (isConversation(opening)) return this.#conversation(opening, messages, sample.tools);
      throw new CoppiceError('INVALID_PROMPT', 'a completion of messages needs a prompt of text or messages');
    }

    const promptIds = sample.promptIds ?? this.#promptIds(opening, sample.tools);
    if (completionIds) return { promptIds: await promptIds, completionIds, lossMask };
    const [before, ids] = await Promise.all([promptIds, this.tokenizer.encodeAppended(text)]);
    const end = isConversation(opening) || (isChat && !sample.prompt) ? this.ends.turn : this.ends.text;
    const isOpen = !this.options.eos || sample.finishReason === 'length';
    if (!isOpen && end !== undefined && !this.#endsText(ids)) ids.push(end);
    return { promptIds: before, completionIds: ids };
  }

  /** Without the token that ends it. */
  decode(ids: readonly number[]): Promise<string> {
    return this.tokenizer.decode(this.#endsText(ids) ? ids.slice(0, -1) : ids);
  }

  #endsText(ids: readonly number[]): boolean {
    return ids.length > 0 && this.ends.all.has(ids.at(-1));
  }

  #promptIds(prompt: Prompt, tools: LoggedSample['tools']): Promise<number[]> | number[] {
    if (typeof prompt !== 'string' && !isConversation(prompt)) return Array.from(prompt);
    const key = JSON.stringify([prompt, tools]);
    if (this.#lastPrompt?.key !== key) {
      const { templateArgs } = this.options;
      const ids =
        typeof prompt === 'string'
          ? this.tokenizer.encode(prompt)
          : this.tokenizer.chat(prompt, { tools, templateArgs });
      this.#lastPrompt = { key, ids };
    }
    return this.#lastPrompt.ids;
  }

  /**
   * The ids are those of the whole conversation in the template. Turns are then found in them, since a template may
   * write a turn differently once others follow it.
   */
  async #conversation(opening: readonly Message[], rest: readonly Message[], tools: LoggedSample['tools']) {
    const { tokenizer } = this;
    const { templateArgs } = this.options;
    const render = (messages: readonly Message[], addGenerationPrompt = false) =>
      tokenizer.render(messages, { tools, templateArgs, addGenerationPrompt });
    const all = [...opening, ...rest];
    const whole = await render(all);
    const ids = await tokenizer.encode(whole, { addSpecialTokens: false });
    const tokenAt = async (position: number) =>
      sharedLength(ids, await tokenizer.encode(whole.slice(0, position), { addSpecialTokens: false }));

    const spans: [number, number][] = [];
    for (let at = opening.length; at < all.length; at++) {
      if (!isAssistant(all[at])) continue;
      const [before, after] = (await render(all.with(at, { role: 'assistant', content: MARK }))).split(MARK);
      if (after === undefined)
        throw new CoppiceError('INVALID_PROMPT', "the chat template leaves out an assistant's turn");
      const cue = await render(all.slice(0, at), true);
      const from = whole.startsWith(cue) ? cue.length : sharedLength(whole, before);
      let to = whole.length;
      for (let i = after.length - 1; i >= 0 && to > from && whole[to - 1] === after[i]; i--) to--;
      const [start, contentEnd] = await Promise.all([tokenAt(from), tokenAt(to)]);
      // A space or a line break may come before the end of the turn.
      const closing = ids.slice(contentEnd, contentEnd + 2).findIndex((id) => this.ends.all.has(id));
      spans.push([start, contentEnd + closing + 1]);
    }

    const [[cut]] = spans;
    const lossMask = new Array<number>(ids.length).fill(0);
    for (const [start, end] of spans) lossMask.fill(1, start, end);
    return {
      promptIds: ids.slice(0, cut),
      completionIds: ids.slice(cut),
      lossMask: lossMask.slice(cut),
      spans: spans.map(([start, end]): [number, number] => [start - cut, end - cut]),
    };
  }
}

/** The special token that the template writes after an assistant's turn. It need not be the tokenizer's EOS. */
async function endOfTurn(
  tokenizer: Tokenizer,
  { templateArgs }: EncoderOptions,
): Promise<number | undefined> {
  const probe = [
    { role: 'user', content: '?' },
    { role: 'assistant', content: MARK },
  ];
  const text = await tokenizer.render(probe, { templateArgs, addGenerationPrompt: false }).catch(() => '');
  const [id] = await tokenizer.encodeAppended((text.split(MARK)[1] ?? '').trim());
  return id !== undefined && (await tokenizer.decode([id], { skipSpecialTokens: true })) === ''
    ? id
    : undefined;
}
