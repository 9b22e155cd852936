import { isList, tokenIds } from '../core/check.js';
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import type { Message, Prompt } from '../core/policy.js';
import { noChatTemplate, type Tokenizer } from '../model/tokenizer.js';

type PromptTokenizer = Pick<Tokenizer, 'hasChatTemplate' | 'encodeInput' | 'chatInput'> &
  Partial<Pick<Tokenizer, 'checkMessages'>>;
type Pending = Map<string, Promise<Int32Array>>;

/**
 * Turns prompts into ids. Equal prompts that are under way at once, as a group's are, share the work.
 * What is wrong with one prompt's content, and would not be with the next, is INVALID_PROMPT.
 */
export class Prompts {
  private readonly texts: Pending = new Map();
  /** By their JSON, not their identity: a caller may change its messages between calls. */
  private readonly chats: Pending = new Map();

  constructor(
    /** Throws if the model has none. */
    private readonly getTokenizer: () => PromptTokenizer,
    private readonly vocabSize: number,
  ) {}

  /** Reads the prompt before anything is awaited. The ids are the caller's own. */
  async ids(prompt: Prompt): Promise<Int32Array> {
    if (typeof prompt === 'string') {
      const tokenizer = this.getTokenizer();
      return this.share(this.texts, prompt, () => tokenizer.encodeInput(prompt));
    }
    if (!isList(prompt)) throw invalid('prompt', 'a string, messages or token ids', prompt);
    if (typeof prompt[0] !== 'object') return this.checked(prompt);

    const tokenizer = this.getTokenizer();
    if (!tokenizer.hasChatTemplate) throw noChatTemplate();
    tokenizer.checkMessages?.(prompt as readonly Message[]);
    const json = toJson(prompt as readonly Message[]);
    return this.share(this.chats, json, () => tokenizer.chatInput(JSON.parse(json)));
  }

  private async share(pending: Pending, key: string, tokenize: () => Promise<number[]>): Promise<Int32Array> {
    let ids = pending.get(key);
    if (!ids) {
      ids = tokenize()
        .then((list) => this.checked(list), refuse)
        .finally(() => pending.delete(key));
      pending.set(key, ids);
    }
    return (await ids).slice();
  }

  private checked(ids: ArrayLike<unknown>): Int32Array {
    if (ids.length === 0) throw invalid('prompt', 'at least one token', ids, 'INVALID_PROMPT');
    try {
      return tokenIds('prompt', ids, this.vocabSize);
    } catch (error) {
      return refuse(error);
    }
  }
}

/** For steps whose only argument is the prompt. */
function refuse(cause: unknown): never {
  if (!(cause instanceof CoppiceError) || cause.code !== 'INVALID_ARGUMENT') throw cause;
  throw new CoppiceError('INVALID_PROMPT', cause.message, { cause });
}

function toJson(messages: readonly Message[]): string {
  try {
    return JSON.stringify(messages);
  } catch (cause) {
    throw new CoppiceError('INVALID_PROMPT', `messages: expected JSON data: ${messageOf(cause)}`, { cause });
  }
}
