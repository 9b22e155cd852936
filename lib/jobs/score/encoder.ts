// From logged text and messages to ids and a loss mask. Logged ids pass through untouched.

import { CoppiceError } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import { isAssistant, withoutOpening } from '../../data/logs/conversation.js';
import type { LoggedSample } from '../../data/logs/sample.js';
import { REASONING_OPEN } from '../../envs/reasoning.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { BEFORE_REPLY, encodeChat, MARK } from '../../rollout/dialogue.js';
import { isConversation } from '../../text/messages.js';
import type { Model } from '../model.js';
import { encodeTurns, type Span } from './turn-spans.js';

/** Enough to spell the tag that opens reasoning. */
const CUE_TOKENS = 16;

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
  /** Where it is not the sample's. */
  text?: string;
  /** Of the assistant's turns, in `completionIds`. */
  spans?: Span[];
}

export class Encoder {
  /** The rows of a group come one after another. */
  #lastPrompt: { key: string; ids: Promise<number[]> } | undefined;

  private constructor(
    private readonly tokenizer: Tokenizer,
    private readonly options: EncoderOptions,
    private readonly ends: { text?: number; turn?: number; all: Set<number | undefined> },
  ) {}

  /** Undefined without a tokenizer. */
  static async open(model: Model | undefined, options: EncoderOptions): Promise<Encoder | undefined> {
    if (!model?.tokenizer) return undefined;
    const { tokenizer } = model;
    const eosTokens = model.engine?.model.eosTokens ?? [];
    const named = await tokenizer.encode(tokenizer.describe().eos_token ?? '', { addSpecialTokens: false });
    const text = named.length === 1 ? named[0] : eosTokens[0];
    const turn = (tokenizer.hasChatTemplate ? await endOfTurn(tokenizer, options) : undefined) ?? text;
    return new Encoder(tokenizer, options, { text, turn, all: new Set([text, turn, ...eosTokens]) });
  }

  async encode(sample: LoggedSample): Promise<Encoded> {
    const { plain } = sample;
    if (plain && !this.tokenizer.hasChatTemplate) {
      const encoded = await this.encode({ ...sample, ...plain, plain: undefined, messages: undefined });
      return { ...encoded, text: plain.text };
    }
    const { prompt = [], messages, text = '', completionIds, lossMask } = sample;
    const isChat = this.options.chat && this.tokenizer.hasChatTemplate && !sample.isRaw;
    const asked =
      typeof prompt === 'string' && (isChat || messages) ? [{ role: 'user', content: prompt }] : prompt;
    if (messages && !completionIds) {
      if (isConversation(asked)) return this.#conversation(asked, messages, sample.tools);
      throw new CoppiceError('INVALID_PROMPT', 'a completion of messages needs a prompt of text or messages');
    }

    const promptIds = sample.promptIds ?? (await this.#promptIds(asked, sample.tools));
    if (completionIds) return { promptIds, completionIds, lossMask };
    await this.tokenizer.checkLength(text);
    const ids = await this.tokenizer.encodeAppended(await this.#replyTo(promptIds, text));
    const end = isConversation(asked) || (isChat && !sample.prompt) ? this.ends.turn : this.ends.text;
    const isOpen = !this.options.eos || sample.finishReason === 'length';
    if (!isOpen && end !== undefined && !this.#endsText(ids)) ids.push(end);
    return { promptIds, completionIds: ids };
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
      const { tokenizer } = this;
      const { templateArgs } = this.options;
      const ids =
        typeof prompt === 'string'
          ? tokenizer.encodeInput(prompt)
          : encodeChat(tokenizer, prompt, { tools, templateArgs });
      this.#lastPrompt = { key, ids };
    }
    return this.#lastPrompt.ids;
  }

  /** A log may repeat the tag with which the prompt opened the reasoning. */
  async #replyTo(promptIds: readonly number[], text: string): Promise<string> {
    const bare = withoutOpening(text);
    if (bare === text) return text;
    const cue = await this.tokenizer.decode(promptIds.slice(-CUE_TOKENS));
    return cue.trimEnd().endsWith(REASONING_OPEN) ? bare : text;
  }

  async #conversation(asked: readonly Message[], rest: readonly Message[], tools: LoggedSample['tools']) {
    const options = { tools, templateArgs: this.options.templateArgs };
    const all = [...asked, ...rest];
    const { ids, spans } = await encodeTurns(this.tokenizer, all, asked.length, options, this.ends.all);
    const [[cut]] = spans;
    const lossMask = new Array<number>(ids.length).fill(0);
    // OpenAI's files give a turn that is not to be learnt the weight 0.
    const weights = rest.filter(isAssistant).map(({ weight }) => weight);
    for (const [i, [start, end]] of spans.entries()) if (weights[i] !== 0) lossMask.fill(1, start, end);
    return {
      promptIds: ids.slice(0, cut),
      completionIds: ids.slice(cut),
      lossMask: lossMask.slice(cut),
      spans: spans.map(([start, end]): Span => [start - cut, end - cut]),
    };
  }
}

/** The special token that the template writes after an assistant's turn. It need not be the tokenizer's EOS. */
async function endOfTurn(tokenizer: Tokenizer, { templateArgs }: EncoderOptions) {
  const options = { templateArgs, addGenerationPrompt: false };
  const text = await tokenizer.renderInput(BEFORE_REPLY, options).catch(() => '');
  const [id] = await tokenizer.encodeAppended((text.split(MARK)[1] ?? '').trim());
  const isSpecial = id !== undefined && (await tokenizer.decode([id], { skipSpecialTokens: true })) === '';
  return isSpecial ? id : undefined;
}
