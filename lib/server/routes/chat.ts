import { invalid } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { opensReasoning } from '../../envs/reasoning.js';
import { ids } from '../../remote/wire.js';
import { chatFields, chatIds, strictChecks, ToolReader } from '../chat.js';
import * as f from '../fields.js';
import { logprobsContent } from '../logprobs.js';
import type { Delta } from '../sampling.js';
import type { App, Service } from '../service.js';
import { openAiFields, reply } from '../vllm.js';

const isUnforced = (choice: unknown) => choice === 'auto' || choice === 'none';
const toolChoice = s.custom('"auto" or "none", since a call cannot be forced', isUnforced);

const chatBody = f.request({
  ...openAiFields,
  ...chatFields,
  /** The real prompt, where a client has kept the ids of earlier turns. */
  tokens: s.optional(ids),
  max_tokens: f.count,
  max_completion_tokens: f.count,
  logprobs: f.off,
  top_logprobs: f.count,
  tool_choice: s.optional(toolChoice, 'auto'),
  parallel_tool_calls: f.on,
  metadata: s.optional(s.object),
  echo: f.neutral(false),
  store: f.neutral(false),
  modalities: f.neutral(['text']),
  service_tier: f.neutral('auto', 'default'),
});

function messageFields(delta: Delta, reader: ToolReader | undefined, streams: boolean) {
  const { text, finishReason } = delta;
  const { content, calls } = reader?.push(text, finishReason !== null) ?? { content: text, calls: [] };
  const hasCalls = calls.length > 0;
  const message = {
    ...(!streams && { role: 'assistant' }),
    content: hasCalls && content === '' ? null : content,
    ...(hasCalls && { tool_calls: streams ? calls.map((call, index) => ({ index, ...call })) : calls }),
  };
  return {
    [streams ? 'delta' : 'message']: message,
    finish_reason: hasCalls && finishReason === 'stop' ? 'tool_calls' : finishReason,
  };
}

export function addChatRoutes(app: App, service: Service): void {
  const { engine, vocabulary } = service;

  app.on('POST', ['/v1/chat/completions', '/v1/chat/completions/tokens'], async (c) => {
    const body = await service.body(c, chatBody);
    if (c.req.path.endsWith('/tokens') && !body.tokens)
      throw invalid('tokens', 'a list of token ids', body.tokens);
    if (body.top_logprobs && !body.logprobs)
      throw invalid('logprobs', 'true, since top_logprobs is set', false);
    const given = body.tokens ?? (await chatIds(engine.tokenizer, body));
    const [prompt] = await service.promptIds('tokens', [given]);
    const tools = body.tool_choice === 'none' ? [] : (body.tools ?? []);
    const rules = {
      tools,
      checks: await strictChecks(tools),
      maxCalls: body.parallel_tool_calls ? Infinity : 1,
      turn: body.messages.length,
      // From the ids, which may be the client's own.
      startsInReasoning: tools.length > 0 && opensReasoning(await engine.tokenizer.decode(prompt)),
    };
    const readers: ToolReader[] = [];
    return reply(c, service, {
      // To some models the tags of a call are special tokens.
      options: { skip_special_tokens: tools.length === 0, ...body },
      prompts: [prompt],
      maxTokens: body.max_completion_tokens ?? body.max_tokens,
      topLogprobs: service.topCount('top_logprobs', body.top_logprobs),
      idPrefix: 'chatcmpl',
      objects: ['chat.completion', 'chat.completion.chunk'],
      returnsIds: body.return_token_ids,
      promptIn: 'reply',
      // OpenAI's client would count the logprobs of a first event twice.
      opening: { delta: { role: 'assistant', content: '' }, logprobs: null, finish_reason: null },
      choice(delta) {
        if (tools.length > 0) readers[delta.index] ??= new ToolReader(rules);
        return {
          ...messageFields(delta, readers[delta.index], body.stream),
          logprobs: body.logprobs
            ? logprobsContent(delta.positions, vocabulary, body.return_tokens_as_token_ids)
            : null,
        };
      },
    });
  });
}
