// Conversations that reach the branches of real chat templates.

import type { Message } from '../../lib/core/policy.js';
import type { ChatOptions } from '../../lib/model/chat-template.js';

export interface Chat extends ChatOptions {
  messages: Message[];
}

const system = { role: 'system', content: 'Be brief. Réponds vite.' };
const user = (content: string) => ({ role: 'user', content });
const assistant = (content: string, more = {}) => ({ role: 'assistant', content, ...more });
const call = (id: string, name: string, args: object) => ({
  id,
  type: 'function',
  function: { name, arguments: args },
});
const result = (id: string, name: string, content: string) => ({
  role: 'tool',
  tool_call_id: id,
  name,
  content,
});
const tool = (name: string, description: string, parameters: object) => ({
  type: 'function',
  function: { name, description, parameters: { type: 'object', ...parameters } },
});

const add = tool('add', 'Adds two numbers.', {
  properties: {
    a: { type: 'number', description: 'The first' },
    b: { type: 'integer', description: 'The second' },
  },
  required: ['a', 'b'],
});
const search = tool('search', 'Finds <b>trees</b> & "shrubs" in 森.\nIt\'s slow.', {
  properties: {
    query: { type: 'string', description: 'What to find', minLength: 1 },
    exact: { type: 'boolean', description: 'Whole words', default: false },
    kind: { type: 'string', enum: ['oak', 'érable'], description: 'A genus', nullable: true },
    limit: { type: ['integer', 'null'], description: 'At most', default: null },
    cutoff: { type: 'number', description: 'A score', default: 0.00002, maximum: 2.5 },
    tags: { type: 'array', items: { type: 'string' }, description: 'Labels' },
    near: {
      type: 'object',
      description: 'A place',
      properties: { Lat: { type: 'number' }, items: { type: 'array', items: { type: 'object' } } },
      required: ['Lat'],
    },
    either: { oneOf: [{ type: 'string' }, { type: 'number', description: 'A count' }], description: 'Any' },
  },
  required: ['query'],
  additionalProperties: false,
});
const clock = tool('clock', 'Tells the time.', { properties: {} });

const adding = call('call00001', 'add', { a: 1.5, b: -2 });
const searching = call('call00002', 'search', {
  query: 'it\'s "木" <é> 🌳\n\\n',
  exact: true,
  limit: null,
  cutoff: 1.5e-7,
  tags: ['a', "b'c", false, null, 0.25],
  near: { Lat: 48.85, items: [{ deep: [true, { é: null }] }], empty: {} },
});
const used = [user('1.5 - 2?'), assistant('', { tool_calls: [adding] }), result(adding.id, 'add', '-0.5')];

const CONVERSATIONS: Message[][] = [
  [user('Hello')],
  [system, user(' \u001f\ufeff padded 🌳 \u0085\n')],
  [user('One'), assistant(' Two\n'), user('Three'), assistant('Four')],
  [system, user('One'), assistant('<think>\nHm.\n</think>\n\nTwo'), user('Three')],
  [user('One'), assistant('<think>\nHm.\n</think>\n\nTwo')],
  [
    user('One'),
    assistant('Two', { reasoning_content: '\nHm.\n' }),
    user('Three'),
    assistant('Four', { thinking: 'So.' }),
  ],
  [user('One'), user('Two'), system, assistant('')],
  used,
  [system, ...used, assistant('It is -0.5.'), user('Thanks')],
  [user('Find it'), assistant('Looking.', { tool_calls: [searching] })],
  [
    user('Find it'),
    { role: 'assistant', content: null, reasoning_content: 'Search.', tool_calls: [searching] },
    result(searching.id, 'search', '{"hits": [1, null, "é"]}'),
  ],
  [
    user('Both'),
    assistant('', { tool_calls: [adding, call('call00003', 'clock', {})] }),
    result(adding.id, 'add', '-0.5'),
    result('call00003', 'clock', 'noon'),
    assistant('Done.'),
  ],
];

const ARGUMENTS = [
  { enable_thinking: false, thinking: false, reasoning_effort: 'low' },
  { enable_thinking: true, thinking: true, reasoning_effort: 'high', preserve_thinking: true },
  { builtin_tools: ['browser', 'code_interpreter'], tools_in_user_message: false, date_string: '1 May 2020' },
];

export const CHATS: Chat[] = [
  ...CONVERSATIONS.flatMap((messages) =>
    [undefined, [add, search, clock]].flatMap((tools) =>
      [true, false].map((addGenerationPrompt) => ({ messages, tools, addGenerationPrompt })),
    ),
  ),
  ...CONVERSATIONS.map((messages) => ({ messages, tools: [add] })),
  { messages: CONVERSATIONS[0], tools: [] },
  ...ARGUMENTS.flatMap((templateArgs) =>
    [0, 5, 8].map((i) => ({ messages: CONVERSATIONS[i], tools: i === 8 ? [add] : undefined, templateArgs })),
  ),
];

export const SNIPPET_CHAT: Chat = {
  messages: [user('Hello')],
  templateArgs: {
    data: { z: 1, a: [true, null, 1.5, "it's", 'é\n"🌳\u200b'], tiny: 1.5e-7, huge: 1e22, empty: {} },
    text: ' One two\tthree🌳 \n',
    people: [
      { name: 'b', age: 3 },
      { name: 'A', age: 3 },
      { name: 'c', age: 1, pet: null },
    ],
  },
};

const printed = (...expressions: string[]) => expressions.map((expression) => `{{ ${expression} }}`);

/** The parts of Jinja that TRL's templates leave out or barely use. */
export const SNIPPETS = {
  rendering: [
    ...printed(
      'data',
      'data | string',
      'data.a | join(",")',
      '"x" ~ true ~ none ~ missing',
      '(1,), (), (1, 2)',
    ),
    ...printed(
      'data | tojson(indent=2, sort_keys=true)',
      'data | tojson(ensure_ascii=true, separators=(",", ":"))',
    ),
    ...printed('{1: 2.0, none: 1e16} | tojson', '[4 / 2, 7 // -2, -7 % 3, 2 ** 3, 1.5 * 2, 0.1 + 0.2, -0.0]'),
    ...printed(
      '[1 < 2 < 2, 1 == 1.0, true + 1, "a" in "cat", 2 not in [1], [1, 2] < [1, 3]]',
      '"ab" * 2, [1] * 2',
    ),
    ...printed('text[::-1], text[-3], text[1:-2:2], text | length', 'data.a[9], data.a.0, data.a[1:][:2]'),
    ...printed(
      'text.split(), text.split(None, 1), text.rsplit("e", 1), text.splitlines(), text.partition("o")',
    ),
    ...printed(
      'text.strip(" O\\n"), text.title(), text.find("\\n"), text.count("e"), text.replace("e", "E", 2)',
    ),
    ...printed('text.startswith(("x", " O")), "12".isdigit(), "-".join(["a", "b"]), "ab".removesuffix("b")'),
    ...printed(
      'text | title, text | capitalize, text | wordcount, "a\\n\\nb" | indent(2, true), text | reverse',
    ),
    ...printed('"%s %03d %.1f%%" % (none, 7, 0.25), "{} {k} {{}}".format(true, k=[1]), "%s" | format(2.0)'),
    ...printed('["3.7" | int, "x" | int(5), "1e3" | float, 2.5 | round, 2.675 | round(2), -3 | abs]'),
    ...printed(
      'people | sort(attribute="age,name") | map(attribute="name") | list',
      'data | dictsort | first',
    ),
    ...printed('people | selectattr("age", ">", 1) | rejectattr("name", "eq", "b") | list'),
    ...printed(
      'people | unique(attribute="age") | list',
      'people | sum(attribute="age"), people | max(attribute="age")',
    ),
    ...printed('data.a | reject("none") | select | map("string") | list', 'none | selectattr("a") | list'),
    ...printed(
      'people | map(attribute="pet", default="-") | list',
      'data.get("x"), data.get("x", 1), data.keys() | list',
    ),
    ...printed('missing | default("d"), "" | default("d", true), none | default("d"), missing | length'),
    ...printed(
      '[none is iterable, "" is sequence, {} is sequence, true is number, true is integer, 3 is odd]',
    ),
    ...printed(
      '"<a>" | e ~ "<"',
      '("<" | safe) + "<"',
      'dict(a=1, **{"b": 2}), range(5, 0, -2) | list',
      '1 if false',
    ),
    ...printed(
      '"\\x41\\u00e9\\101\\q" \'b\'',
      '0 or "" or none, 1 and "x"',
      '{"items": 1}["items"], {"pop": 1}.pop is defined',
    ),
    '{% for p in people if p.age > 1 %}{{ loop.index }}/{{ loop.length }}{{ loop.cycle("a", "b") }}{{ loop.last }}{% endfor %}',
    '{% for p in people %}{{ loop.changed(p.age) }}{{ loop.previtem }}{{ loop.revindex0 }}{% else %}none{% endfor %}',
    '{% for i in range(5) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}',
    '{% set n = 0 %}{% set ns = namespace(n=0) %}{% for i in [1, 2] %}{% set n = n + i %}{% set ns.n = n %}{% endfor %}{{ n, ns.n }}',
    '{% macro m(a, b=a) %}{{ a, b, varargs, kwargs }}{% endmacro %}{{ m(1) }}{{ m(1, 2, 3, c=4) }}',
    '{% macro m() %}[{{ caller(2) }}]{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}',
    '{% set a, b = 1, 2 %}{% set c | trim %} {{ b }} {% endset %}{% with a = 3 %}{{ a }}{% endwith %}{{ a ~ c }}',
    '{% filter upper %}a{% endfilter %}{% raw %}{{ a }}{% endraw %}{# {{ #}',
    ' a \n  {% if true %}\n b\n  {%+ endif +%}\n {#- c #}\n {{- 1 -}} \n d\r\n\n',
    '{% if false %}{{ 1 | unknown }}{% endif %}',
  ],
  failing: [
    ...printed(
      '"a" + 1',
      '"a" + none',
      'missing.a',
      'missing + "a"',
      'none | length',
      '1 / 0',
      '1 < "a"',
      '1 in "a"',
    ),
    ...printed(
      'data.a.append(1)',
      'data.update({})',
      'missing | tojson',
      'data.a | select | length',
      'range(200000)',
    ),
    ...printed('text.constructor.name', 'raise_exception("no")', '1 | unknown'),
    '{% for x in none %}{% endfor %}',
    '{% set a, b = [1] %}',
    '{% set data.z = 2 %}',
    '{% break %}',
    '{% if true %}',
    '{% include "other" %}',
  ],
};
