// Messages and tools, however they were written down, in the one form that chat templates take.
// Nothing given is changed, keys keep their order (templates write them out), and a second pass changes nothing.
import { CoppiceError, invalid } from '../core/errors.js';
import type { Message, Prompt } from '../core/policy.js';
import { MAX_DEPTH } from './literal.js';
import { isRow, type Row, withCell } from './record.js';

export interface MessageOptions {
  /** The value is a cell of a data file, and `name` its column: errors are INVALID_INPUT. */
  isCell?: boolean;
  /** Null or absent content stays so, and a tool's data does not become JSON text: a template can tell them apart. */
  keepsNull?: boolean;
  /** Content with an image, audio, video or file stays a list of parts. For where no model reads it. */
  keepsMedia?: boolean;
}

const ROLES = new Map(Object.entries({ developer: 'system', human: 'user', gpt: 'assistant' }));
/** The values of ShareGPT's `from`, and of `role` in other logs, by role. */
const SPEAKERS = Object.entries({
  system: /^system$/,
  user: /^(human|user)$/,
  assistant: /^(gpt|assistant|ai|bot|chatbot|chatgpt|bard|bing|model|function_call)$/,
  tool: /^(tool|observation|function_response)$/,
});
/** Some templates know these as they are. */
const TEMPLATE_ROLES = ['observation', 'function_call', 'function_response'];
const TEXT_PART = /^((input_|output_)?text|refusal)$/;
const MEDIA_PART = /^(input_)?(image|audio|video|file|document)/;

/** Content becomes text, ShareGPT's `from` and `value` a role and content, and a call's `arguments` an object. */
export function normalizeMessages(value: unknown, name: string, options: MessageOptions = {}): Message[] {
  if (!Array.isArray(value)) throw refusal(name, 'a list of messages', value, options);
  return [...value].map((item, i) => toMessage(item, `${name}[${i}]`, options));
}

/** Takes a list of JSON schemas, or the list or its items as JSON text. Undefined for none. */
export function normalizeTools(
  value: unknown,
  name: string,
  options: MessageOptions = {},
): object[] | undefined {
  const list = parseIfText(value === '' ? null : value) ?? [];
  if (!Array.isArray(list)) throw refusal(name, 'a list of tools', value, options);
  const tools = Array.from(list, (item, i) => {
    const tool = parseIfText(item);
    if (isRow(tool)) return tool;
    throw refusal(`${name}[${i}]`, "a tool's JSON schema", item, options);
  });
  return tools.length > 0 ? tools : undefined;
}

/**
 * Arrow and Parquet give each struct of a column the fields of all, null where it had none. This drops them from the
 * messages, tools and calls in a cell. Other data keeps its nulls, and instances of classes are not entered.
 */
export function withoutPadding(value: unknown, isInside = false): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutPadding(item, isInside));
  if (!isRow(value) || Object.getPrototypeOf(value) !== Object.prototype) return value;
  const drops = isInside || isMessage(value) || isTool(value);
  const kept: Row = {};
  for (const key of Object.keys(value))
    if (!drops || value[key] != null) withCell(kept, key, withoutPadding(value[key], drops));
  return kept;
}

/** For a template that would drop the calls. Takes a normalised message. */
export function withCallsInContent({ tool_calls: calls = [], ...rest }: Message): Message {
  const written = (calls as Row[]).map((call) => {
    const { name, arguments: args } = (call.function ?? call) as Row;
    return `<tool_call>${JSON.stringify({ name, arguments: args })}</tool_call>`;
  });
  return { ...rest, content: [rest.content, ...written].join('') };
}

/** As OpenAI's API has them. Takes a normalised message. */
export function withArgumentsAsText(message: Message): Message {
  const calls = (message.tool_calls as Row[] | undefined)?.map((call) => {
    const inner = (call.function ?? call) as Row;
    if (typeof inner.arguments === 'string') return call;
    const whole = { ...inner, arguments: JSON.stringify(inner.arguments) };
    return inner === call ? whole : { ...call, function: whole };
  });
  return calls ? { ...message, tool_calls: calls } : message;
}

export function isConversation(prompt: Prompt | undefined): prompt is readonly Message[] {
  return typeof prompt?.[0] === 'object';
}

/** By its keys alone. */
export function isMessage(value: unknown): boolean {
  if (!isRow(value)) return false;
  return 'role' in value ? 'content' in value || 'tool_calls' in value : 'from' in value && 'value' in value;
}

/** A schema or a call, in OpenAI's wrapping or bare. */
export function isTool(value: unknown): boolean {
  if (!isRow(value)) return false;
  if (isRow(value.function)) return typeof value.function.name === 'string';
  return (
    typeof value.name === 'string' && ['parameters', 'input_schema', 'arguments'].some((key) => key in value)
  );
}

export function mediaRefusal(name: string, kind: string, options: MessageOptions = {}): CoppiceError {
  return new CoppiceError(
    options.isCell ? 'INVALID_INPUT' : 'INVALID_ARGUMENT',
    `${options.isCell ? `field '${name}'` : name}: expected text, got ${kind} input; the model has no vision or audio`,
  );
}

function toMessage(item: unknown, name: string, options: MessageOptions): Message {
  const given = isRow(item) && item.role == null ? fromShareGpt(item) : item;
  if (!isRow(given) || typeof given.role !== 'string')
    throw refusal(name, 'a message with a role and content', item, options);
  // In a file, a reply under a name that nobody knows would stay in the prompt.
  const isSpeaker = options.isCell && !TEMPLATE_ROLES.includes(given.role);
  const role = ROLES.get(given.role) ?? (isSpeaker ? speakerRole(given.role) : undefined) ?? given.role;
  const { tool_calls, function_call } = given;
  const message = {} as Message;
  for (const key of Object.keys(given)) {
    const isCall = key === 'tool_calls' || key === 'function_call';
    if (key === 'content' || (given[key] != null && !isCall)) withCell(message, key, given[key]);
  }
  message.role = role;

  const written = tool_calls ?? (function_call ? [{ type: 'function', function: function_call }] : null);
  const calls = written === null ? [] : toCalls(written, `${name}.tool_calls`, options);
  if (typeof given.content === 'string') message.content = given.content;
  else if (given.content != null)
    message.content = toContent(given.content, role, `${name}.content`, options);
  else if (role === 'user' || role === 'system')
    throw refusal(name, 'a message with a role and content', item, options);
  else if (!options.keepsNull) message.content = '';
  if (calls.length > 0) message.tool_calls = calls;
  return message;
}

function speakerRole(speaker: string): string | undefined {
  return SPEAKERS.find(([, speakers]) => speakers.test(speaker.toLowerCase()))?.[0];
}

/** Undefined unless `from` names a known speaker. */
function fromShareGpt({ from, value, ...rest }: Row): Row | undefined {
  const speaker = typeof from === 'string' ? from.toLowerCase() : '';
  const role = speakerRole(speaker);
  if (!role) return undefined;
  if (speaker !== 'function_call') return { ...rest, role, content: value };
  const calls = [parseIfText(value)].flat().map((call) => ({ type: 'function', function: call }));
  return { ...rest, role, tool_calls: calls };
}

function toContent(content: unknown, role: string, name: string, options: MessageOptions): unknown {
  if (typeof content !== 'object') return String(content);
  const parts: unknown[] = Array.isArray(content) ? content : [content];
  // A tool's result may be any data, which some templates drop and others print as Python would.
  const isData = role === 'tool' || role === 'ipython';
  if (isData && !(parts.length > 0 && parts.every(isTypedPart)))
    return options.keepsNull ? content : JSON.stringify(content);

  const texts = Array.from(parts, (part, i) => {
    if (typeof part === 'string') return part;
    const fields = isRow(part) ? part : {};
    const type = String(fields.type ?? Object.keys(fields).find((key) => fields[key] != null));
    const text = fields.text ?? fields.refusal;
    if (TEXT_PART.test(type) && typeof text === 'string') return text;
    const kind = MEDIA_PART.exec(type)?.[2];
    if (!kind) throw refusal(`${name}[${i}]`, 'a part of the type "text"', part, options);
    if (options.keepsMedia) return undefined;
    throw mediaRefusal(`${name}[${i}]`, kind, options);
  });
  // As vLLM joins them.
  return texts.includes(undefined) ? parts : texts.join('\n');
}

function isTypedPart(part: unknown): boolean {
  if (!isRow(part) || typeof part.type !== 'string') return false;
  return TEXT_PART.test(part.type) ? 'text' in part : /^(input_)?(image|audio|video)(_url)?$/.test(part.type);
}

/** A call keeps its wrapping. A model's own broken arguments stay text, and so do any that would lose digits. */
function toCalls(value: unknown, name: string, options: MessageOptions): Row[] {
  const list = parseIfText(value === '' ? null : value) ?? [];
  if (!Array.isArray(list)) throw refusal(name, 'a list of calls', value, options);
  return Array.from(list, (call, i) => {
    const inner = isRow(call) ? (call.function ?? call) : undefined;
    if (!isRow(inner) || typeof inner.name !== 'string')
      throw refusal(`${name}[${i}]`, "a call with a function's name", call, options);
    const given = inner.arguments ?? inner.parameters ?? '';
    const read = given === '' ? {} : parseIfText(given);
    const isUsable = isRow(read) && (typeof given !== 'string' || isExact(read));
    const whole = { ...inner, arguments: isUsable ? read : given };
    return inner === call ? whole : { ...call, function: whole };
  });
}

/** Whether parsed JSON can be written out again as it was. */
function isExact(value: unknown, depth = 0): boolean {
  if (typeof value === 'number')
    return !Number.isInteger(value) || Number.isSafeInteger(value) || Math.abs(value) >= 1e21;
  if (typeof value !== 'object' || value === null) return true;
  return depth < MAX_DEPTH && Object.values(value).every((inner) => isExact(inner, depth + 1));
}

/** What JSON text holds. Anything else stays as it is. */
function parseIfText(value: unknown): unknown {
  try {
    return typeof value === 'string' ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

function refusal(name: string, expected: string, got: unknown, { isCell }: MessageOptions): CoppiceError {
  return isCell ? invalid(`field '${name}'`, expected, got, 'INVALID_INPUT') : invalid(name, expected, got);
}
