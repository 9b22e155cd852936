// Takes one episode forward: reset, then turns and steps by turns, then the reward.

import { CoppiceError, type ErrorCode, messageOf } from '../core/errors.js';
import type { Completion, GenerateRequest, Policy, SamplingOptions, TokenIds } from '../core/policy.js';
import type { Task } from '../data/tasks/task.js';
import type { Turn } from '../envs/define.js';
import type { Inputs } from '../envs/runtime/call.js';
import type { OpenEnvironments } from '../envs/runtime/open.js';
import type { EnvironmentRunner } from '../envs/runtime/runner.js';
import { decodeTranscript, startsInReasoning } from '../envs/runtime/transcript.js';
import { parseToolCalls } from '../envs/tools/tool-calls.js';
import { type Dialogue, framed } from './dialogue.js';
import type { Ending, Episode, Progress } from './episode.js';
import { joined, truncated, turnStart, withGiven, withSampled } from './episode.js';
import type { AdvanceOptions } from './strategy.js';

/** These spoil one episode. Any other error of the policy would spoil them all, and ends the rollout. */
const EPISODE_ERRORS: readonly ErrorCode[] = ['INVALID_PROMPT', 'CONTEXT_LENGTH', 'NON_FINITE'];

const DEFAULT_MAX_TURNS = 500;

const isTooLong = (error: unknown) => error instanceof CoppiceError && error.code === 'CONTEXT_LENGTH';

/** What all episodes of a rollout have in common. */
export interface EpisodeSettings {
  policy: Policy;
  dialogue: Dialogue;
  environments: OpenEnvironments | undefined;
  step: number;
  /** Default: the environment's. */
  maxTurns?: number;
  maxEpisodeTokens?: number;
  /** Told when the context or the cache ends an episode, with the length that its ids had or would have had. */
  onOutOfRoom?(taskId: string, length: number): void;
}

export interface TaskSettings extends EpisodeSettings {
  task: Task<object>;
  /** With the task's own seed. */
  sampling: SamplingOptions & { seed: number };
  signal: AbortSignal;
}

/** Ends an episode's advance early. Without a message, the rollout was aborted. */
class Halt extends Error {}

/** One call of `advance` or `append`. It holds the episode's latest version, so a failure or an abort loses nothing. */
export class EpisodeRun {
  #episode: Episode;
  readonly #runner: EnvironmentRunner | undefined;

  constructor(
    private readonly settings: TaskSettings,
    episode: Episode,
  ) {
    this.#runner = settings.environments?.interactive;
    this.#episode = { ...episode, finishReason: null, advantage: null, tokenAdvantages: null };
  }

  advance(options: AdvanceOptions): Promise<Episode> {
    return this.#guard(options.sampling !== undefined, async () => {
      let { tokens = Infinity, turns = Infinity } = options;
      while (!this.#progress.ending) {
        if (!this.#progress.turnEnding) {
          if (tokens <= 0 || turns <= 0) return;
          tokens -= await this.#write(tokens, options);
          if (this.#progress.ending) break;
          if (!this.#progress.turnEnding) return;
        }
        await this.#step(options);
        turns--;
      }
      await this.#score(this.#progress.ending as Ending);
    });
  }

  append(given: string | TokenIds, isTrained: boolean): Promise<Episode> {
    return this.#guard(true, async () => {
      const { policy, dialogue, sampling, signal } = this.settings;
      const ids = typeof given === 'string' ? await dialogue.encode(given) : Int32Array.from(given);
      const tokens = ids.subarray(0, Math.max(this.#limit({}) - this.#episode.completionIds.length - 1, 0));
      if (!this.#episode.promptIds) await this.#generate({ maxTokens: 0 });
      const { temperature } = sampling;
      const request = { prompt: this.#context(), completions: [tokens], temperature, signal };
      const scores = isTrained && tokens.length > 0 ? (await policy.score(request))[0] : undefined;
      this.#episode = withGiven(this.#episode, tokens, scores, temperature);
      this.#set({ text: await this.#openText() });
    });
  }

  async #guard(needsStrategy: boolean, work: () => Promise<void>): Promise<Episode> {
    const { task, signal } = this.settings;
    try {
      if (signal.aborted) throw new Halt();
      if (this.#runner && !this.#progress.states) await this.#reset(this.#runner);
      await work();
    } catch (cause) {
      const code = cause instanceof CoppiceError ? cause.code : undefined;
      if (cause instanceof Halt && cause.message) this.#fail(cause.message);
      else if (cause instanceof Halt || (code === 'ABORTED' && signal.aborted))
        this.#set({ finishReason: 'abort' }, needsStrategy ? { needsStrategy: true } : undefined);
      else if (code && EPISODE_ERRORS.includes(code)) this.#fail(`${code}: ${messageOf(cause)}`);
      else throw code ? new CoppiceError(code, `task '${task.id}': ${messageOf(cause)}`, { cause }) : cause;
    } finally {
      if (this.#runner?.release && this.#progress.states) await this.#release(this.#runner);
    }
    return this.#episode;
  }

  async #reset(runner: EnvironmentRunner): Promise<void> {
    const { task, sampling } = this.settings;
    const prompt = this.#progress.prompt ?? task.prompt;
    const input = { task: task.row, answer: task.answer, prompt, seed: sampling.seed % 2 ** 31 };
    const reset = runner.info.has.reset ? await this.#call('reset', input) : undefined;
    const { state, messages = prompt, tools = task.tools } = reset?.value ?? {};
    const turns = runner.info.has.step ? [] : null;
    this.#set({ state, turns }, { prompt: messages, tools, states: [state] });
    if (!messages?.length) throw new Halt('reset gave no messages, and the task has no prompt');
  }

  /** Samples up to `budget` more tokens of the open turn. Returns their number. */
  async #write(budget: number, options: AdvanceOptions): Promise<number> {
    const { task, dialogue, onOutOfRoom } = this.settings;
    const { completionIds } = this.#episode;
    const sampling = { ...this.settings.sampling, ...options.sampling };
    const maxTokens = sampling.maxTokens ?? Infinity;
    const earlier = completionIds.subarray(turnStart(this.#episode));
    const room = Math.min(maxTokens - earlier.length, this.#limit(options) - completionIds.length);
    const stops = [sampling.stop ?? []].flat();
    const pauses = [options.pauseAt ?? []].flat();

    const request = { ...sampling, ...(pauses.length > 0 && { stop: [...stops, ...pauses] }) };
    const limit = Math.min(room, budget);
    if (limit < maxTokens) request.maxTokens = Math.max(limit, 0);
    const completion = await this.#generate(request);
    const added = completion?.tokens.length ?? 0;
    const isOutOfRoom = !completion || (completion.finishReason === 'length' && added < limit);
    if (isOutOfRoom) onOutOfRoom?.(task.id, this.#context().length + added);
    if (added === 0 && (isOutOfRoom || limit <= 0) && earlier.length === 0 && completionIds.length > 0)
      return this.#dropLastReply();
    if (!completion) return this.#dropAppended();

    const { text, count, finishReason } = await readTurn(dialogue, earlier, completion, stops, pauses);
    this.#episode = withSampled(this.#episode, completion, request.temperature);
    if (count < added) this.#episode = truncated(this.#episode, completionIds.length + count);
    this.#set({ text });
    if (finishReason === 'abort') throw new Halt();
    const isPaused =
      finishReason === null || (finishReason === 'length' && count === budget && budget < room);
    if (!isPaused) this.#set({}, { turnEnding: finishReason });
    return count;
  }

  /** Undefined if the episode has outgrown the context. */
  async #generate(sampling: SamplingOptions): Promise<Completion | undefined> {
    const { policy, dialogue, task, signal } = this.settings;
    const { prompt: own = task.prompt ?? [], tools = task.tools } = this.#progress;
    const pending = this.#episode.promptIds
      ? this.#context()
      : dialogue.firstPrompt(framed(own, this.#progress), tools, Boolean(this.#runner));
    const prompt = pending instanceof Promise ? await pending : pending;
    const request: GenerateRequest = { ...sampling, prompt, n: 1, rngStream: this.#episode.sample, signal };
    try {
      const [completion] = await policy.generate(request);
      if (!this.#episode.promptIds) this.#set({ promptIds: completion.promptTokens });
      return completion;
    } catch (error) {
      if (isTooLong(error) && this.#episode.lossMask.includes(1)) return undefined;
      throw error;
    }
  }

  /** Nothing can follow it, and a trainer may have no room for it either. */
  #dropLastReply(): number {
    const turns = [...(this.#episode.turns ?? [])];
    const last = turns.pop() as Turn;
    this.#episode = truncated(this.#episode, last.end);
    turns.push({ ...last, replyEnd: last.end });
    this.#set({ turns, text: last.text, forkAt: this.#forkWithin(last.end) }, { ending: 'length' });
    return 0;
  }

  /** The open turn ends with the last token that the policy wrote, which did fit. */
  async #dropAppended(): Promise<number> {
    const start = turnStart(this.#episode);
    const end = Math.max(this.#episode.lossMask.lastIndexOf(1) + 1, start);
    this.#episode = truncated(this.#episode, end);
    if (end === start) return this.#dropLastReply();
    this.#set({ text: await this.#openText(), forkAt: this.#forkWithin(end) }, { turnEnding: 'length' });
    return 0;
  }

  async #step(options: AdvanceOptions): Promise<void> {
    const { turns, text, completionIds, state } = this.#episode;
    const { turnEnding: finishReason = 'stop', tools, states = [] } = this.#progress;
    if (!turns) return this.#set({}, { turnEnding: undefined, ending: finishReason });

    const { task, dialogue, maxTurns = this.#runner?.info.maxTurns ?? DEFAULT_MAX_TURNS } = this.settings;
    const [start, end] = [turnStart(this.#episode), completionIds.length];
    const isReasoning = await this.#startsInReasoning(turns.length, finishReason);
    const toolCalls = parseToolCalls(text, tools ?? [], turns.length, isReasoning);
    const about = { task: task.row, answer: task.answer, state, turn: turns.length };
    const written = { text, startsInReasoning: isReasoning, tokens: completionIds.slice(start) };
    const { value, durationMs } = await this.#call('step', { ...about, ...written, finishReason, toolCalls });
    const { messages, reward, rewardParts } = value;

    const ending = value.ending ?? (turns.length + 1 >= maxTurns ? 'length' : undefined);
    const turn = { start, end, replyEnd: end, text, toolCalls, messages, reward, rewardParts, durationMs };
    const progress = { states: [...states, value.state], turnEnding: undefined, ending };
    this.#set({ turns: [...turns, turn], state: value.state }, progress);
    if (ending) return;

    const stopToken = finishReason === 'stop' ? completionIds[end - 1] : undefined;
    const reply = await dialogue.reply(messages, tools, stopToken).catch((error) => {
      if (!isTooLong(error)) throw error;
    });
    if (!reply || end + reply.length >= this.#limit(options)) return this.#set({}, { ending: 'length' });
    this.#episode = withGiven(this.#episode, reply);
    turn.replyEnd = end + reply.length;
  }

  async #score(finishReason: Ending): Promise<void> {
    const { environments, signal } = this.settings;
    const result = await environments?.score(await this.#rewardInput(environments, finishReason), signal);
    if (result && signal.aborted) throw new Halt();
    const { progress, ...rest } = this.#episode;
    this.#episode = { ...rest, ...result, finishReason, ...(this.#runner && { progress }) };
  }

  async #rewardInput({ readsTranscript }: OpenEnvironments, finishReason: Ending): Promise<Inputs['reward']> {
    const { task, dialogue } = this.settings;
    const { text, completionIds: tokens, state, turns } = this.#episode;
    const isTranscribed = readsTranscript && dialogue.hasTokenizer;
    return {
      ...{ task: task.row, answer: task.answer, prompt: task.prompt, text, tokens, finishReason },
      startsInReasoning: await this.#startsInReasoning((turns?.length || 1) - 1, finishReason),
      ...(isTranscribed && { transcript: await decodeTranscript(dialogue.tokenizer, tokens, turns) }),
      ...(this.#runner && { state, turns: turns ?? [], opening: this.#progress.prompt }),
    };
  }

  #startsInReasoning(turn: number, finishReason: Ending): Promise<boolean> {
    const { task, dialogue, policy } = this.settings;
    const { promptIds, completionIds, turns } = this.#episode;
    const context = { prompt: this.#progress.prompt ?? task.prompt, promptIds, completionIds, finishReason };
    const decoder = dialogue.hasTokenizer
      ? dialogue.tokenizer
      : policy.decode && (policy as Required<Policy>);
    return startsInReasoning(decoder, context, turns ?? [], turn);
  }

  async #call<M extends 'reset' | 'step'>(method: M, input: Inputs[M]) {
    const outcome = await (this.#runner as EnvironmentRunner).call(method, input, this.settings.signal);
    if ('value' in outcome) return outcome;
    throw new Halt(this.settings.signal.aborted ? '' : outcome.error);
  }

  async #release(runner: EnvironmentRunner): Promise<void> {
    try {
      await runner.release?.({ task: this.settings.task.row, state: this.#episode.state });
    } catch (error) {
      if (this.#episode.error === null) this.#fail(`release threw ${messageOf(error)}`);
    }
  }

  get #progress(): Progress {
    return this.#episode.progress ?? {};
  }

  #context(): Int32Array {
    return joined(this.#episode.promptIds as Int32Array, this.#episode.completionIds);
  }

  async #openText(): Promise<string> {
    const { dialogue } = this.settings;
    const written = this.#episode.completionIds.subarray(turnStart(this.#episode));
    return dialogue.hasTokenizer ? dialogue.decode(written) : '';
  }

  #forkWithin(length: number): number | null {
    const { forkAt } = this.#episode;
    return forkAt && Math.min(forkAt, length);
  }

  #limit(options: AdvanceOptions): number {
    return Math.min(options.maxEpisodeTokens ?? Infinity, this.settings.maxEpisodeTokens ?? Infinity);
  }

  #set(fields: Partial<Episode>, progress?: Progress): void {
    this.#episode = { ...this.#episode, ...fields };
    if (progress) this.#episode.progress = { ...this.#progress, ...progress };
  }

  #fail(error: string): void {
    this.#set({ finishReason: 'error', error, reward: null, rewardParts: null });
  }
}

/**
 * The policy reports the text of one call, but a turn that was forked, paused or given a prefix spans several, and a
 * character or a stop string may straddle the seam. `count` of the new tokens belong to the turn, and `finishReason`
 * is null if a pause string ended the call.
 */
async function readTurn(
  dialogue: Dialogue,
  earlier: Int32Array,
  { tokens, text, finishReason }: Completion,
  stops: readonly string[],
  pauses: readonly string[],
): Promise<{ text: string; count: number; finishReason: Completion['finishReason'] | null }> {
  const count = tokens.length;
  const isWhole = earlier.length === 0 && pauses.length === 0;
  const hasNoText = !dialogue.hasTokenizer && text === '' && stops.length + pauses.length === 0;
  if (isWhole || hasNoText) return { text, count, finishReason };

  const upTo = (length: number) => dialogue.decode(joined(earlier, tokens.subarray(0, length)));
  const [before, whole] = await Promise.all([upTo(0), upTo(count)]);
  const seam = before.replace(/\uFFFD+$/, '').length;
  /** Where the first one starts that ends after the seam. */
  const find = (within: string, strings: readonly string[]) =>
    Math.min(...strings.map((each) => within.indexOf(each, seam - each.length + 1)).filter((at) => at >= 0));

  const stopAt = find(whole, stops);
  if (stopAt < Infinity) {
    // The policy cannot have seen a stop that began before its call, and wrote on.
    let kept = stopAt <= seam ? 1 : count;
    while (kept < count && find(await upTo(kept), stops) === Infinity) kept++;
    return { text: whole.slice(0, stopAt), count: kept, finishReason: 'stop' };
  }
  if (finishReason !== 'stop') return { text: whole, count, finishReason };
  // SentencePiece drops the space that opens a text.
  const added = earlier.length === 0 ? ` ${whole}` : whole.slice(seam);
  if (pauses.some((pause) => added.includes(pause))) return { text: whole, count, finishReason: null };
  return { text: await upTo(count - 1), count, finishReason };
}
