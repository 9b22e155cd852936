import { expect, test } from 'vitest';
import { parseToolCalls } from '../../lib/envs/tools/tool-calls.js';

const tools = [
  { type: 'function', function: { name: 'f', parameters: { properties: { n: { type: 'integer' } } } } },
];
const f = (args: object) => ({ name: 'f', arguments: args });
const unreadable = (name: string) => ({ name, arguments: {}, error: expect.any(String) });
const F = '{"name": "f", "arguments": {"n": 1}}';

test.each([
  ['Sure.', []],
  [
    `Sure.\n<tool_call>\n${F}\n</tool_call>\n<tool_call>{"name": "g"}</tool_call>`,
    [f({ n: 1 }), { name: 'g', arguments: {} }],
  ],
  [`<tool_call>${F}`, [f({ n: 1 })]],
  [`<tool_call>[${F}, ${F}]</tool_call>`, [f({ n: 1 }), f({ n: 1 })]],
  ['<tool_call>{"name": "f", "arguments": "{\\"n\\": 2}"}</tool_call>', [f({ n: 2 })]],
  [`<think><tool_call>${F}</tool_call></think>No.`, []],
  [`<think><tool_call>${F}</tool_call>`, []],
  [`or <tool_call>{}</tool_call>?</think><tool_call>${F}</tool_call>`, [f({ n: 1 })]],
  ['<tool_call>{"name": "f", "arguments": {"s": "</think>"}}</tool_call>', [f({ s: '</think>' })]],
  ['<|python_tag|>{"name": "f", "parameters": {"n": 3}}', [f({ n: 3 })]],
  ['{"name": "Ada", "age": 36}', []],
  ['[]', []],
  [
    '<tool_call><function=f>\n<parameter=n>\n4\n</parameter>\n<parameter=s>\n4\n</parameter>\n</function></tool_call>',
    [f({ n: 4, s: '4' })],
  ],
  ['<tool_call><function=f>\n<parameter=n>\n4', [unreadable('f')]],
  ['<tool_call>{"name": "f", "argu', [unreadable('')]],
  [
    '<tool_call>null</tool_call><tool_call>{"name": "f", "arguments": [1]}</tool_call>',
    [unreadable(''), unreadable('f')],
  ],
])('%j', (text, calls) => {
  expect(parseToolCalls(text, tools, 3)).toEqual(calls.map((call, i) => ({ id: `call_3_${i}`, ...call })));
});
