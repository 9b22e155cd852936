import { tokenIds } from '../../core/check.js';
import { badOptions } from '../../core/errors.js';
import * as s from '../../core/schema.js';
import { ids } from '../../remote/wire.js';
import { chatFields, chatIds } from '../chat.js';
import { flag, neutral, request, text } from '../fields.js';
import type { App, Service } from '../service.js';

/** Of a text beyond the context: clients count its tokens to learn where to cut it. */
const MAX_CHARACTERS = 2 ** 19;

const tokenizeBody = request({
  ...chatFields,
  model: text,
  prompt: text,
  messages: s.optional(chatFields.messages),
  return_token_strs: neutral(false),
});

const detokenizeBody = request({ model: text, tokens: ids, skip_special_tokens: flag });

export function addTokenizerRoutes(app: App, service: Service): void {
  const { engine } = service;

  function tokenize(body: s.Output<typeof tokenizeBody>): Promise<number[]> {
    const { model, prompt, add_special_tokens, return_token_strs: _, ...chat } = body;
    const { messages } = chat;
    service.findAdapter(model);
    if (messages && prompt === undefined) {
      return chatIds(engine.tokenizer, { ...chat, messages, add_special_tokens }, MAX_CHARACTERS);
    }
    if (prompt !== undefined && Object.keys(chat).length === 0) {
      return engine.tokenizer.encodeInput(prompt, { addSpecialTokens: add_special_tokens }, MAX_CHARACTERS);
    }
    throw badOptions('body: expected either a prompt, or messages and their options');
  }

  app.post('/tokenize', async (c) => {
    const tokens = await tokenize(await service.body(c, tokenizeBody));
    return c.json({ tokens, count: tokens.length, max_model_len: service.contextLength });
  });

  app.post('/detokenize', async (c) => {
    const { model, tokens, skip_special_tokens } = await service.body(c, detokenizeBody);
    service.findAdapter(model);
    const checked = tokenIds('tokens', tokens, engine.model.vocabSize);
    return c.json({
      prompt: await engine.tokenizer.decode(checked, { skipSpecialTokens: skip_special_tokens }),
    });
  });

  app.get('/tokenizer_info', (c) => c.json(engine.tokenizer.describe()));
}
