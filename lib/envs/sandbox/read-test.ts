// Reads a JavaScript test before it runs: what keeps it from checking anything, and which names it uses.
import { type AnyNode, type CallExpression, type Node, parse } from 'acorn';
import { full, simple } from 'acorn-walk';
import { messageOf } from '../../core/errors.js';
import { badTest, type TestCode } from './sandbox.js';

export type ReadTest = ReturnType<typeof readTest>;

const FRAMEWORK = ['test', 'it', 'describe', 'suite'];
const NODE_GLOBALS =
  'jest Buffer TextEncoder TextDecoder URL URLSearchParams structuredClone performance'.split(' ');

const parseScript = (source: string) =>
  parse(source, { ecmaVersion: 'latest', allowAwaitOutsideFunction: true, allowReturnOutsideFunction: true });
const identifier = (node?: AnyNode | null) => (node?.type === 'Identifier' ? node.name : '');
const calledMethod = ({ callee }: CallExpression) =>
  callee.type === 'MemberExpression' && !callee.computed ? identifier(callee.property) : '';
const isFunction = (node?: AnyNode | null) => /Function/.test(node?.type ?? '');

function listNodes(root: Node): AnyNode[] {
  const nodes: AnyNode[] = [];
  full(root, (node) => nodes.push(node as AnyNode));
  return nodes;
}

/** A right program never reaches `assert.fail()` or `assert(false)`, so those do not count. */
function isAssertion(node: AnyNode): boolean {
  if (node.type !== 'CallExpression') return false;
  const [{ callee }, first] = [node, node.arguments[0]];
  if (identifier(callee) === 'assert' || calledMethod(node) === 'assert')
    return !(first?.type === 'Literal' && !first.value);
  return (
    callee.type === 'MemberExpression' &&
    identifier(callee.object) === 'assert' &&
    calledMethod(node) !== 'fail'
  );
}

type Declared = [name: string, value?: AnyNode | null];

function declaredBy(node: AnyNode): Declared[] {
  if (node.type === 'VariableDeclaration')
    return node.declarations.map(({ id, init }) => [identifier(id), init]);
  return node.type === 'FunctionDeclaration' || node.type === 'ClassDeclaration'
    ? [[identifier(node.id), node]]
    : [];
}

/** Throws for a bad test. That is judged from its text alone, so no program can turn its failure into an error. */
export function readTest({ source, entry, prompts = [] }: TestCode) {
  let tree: ReturnType<typeof parseScript>;
  try {
    tree = parseScript(source);
  } catch (error) {
    throw badTest(`SyntaxError: ${messageOf(error)}`);
  }
  const nodes = listNodes(tree);
  const [used, bound] = [new Set<string>(), new Set<string>()];
  simple(tree, {
    Identifier: ({ name }) => void used.add(name),
    // The walker has this visitor, though its types do not.
    ...{ VariablePattern: (node: AnyNode) => void bound.add(identifier(node)) },
  });
  const free = [...used].filter((name) => !bound.has(name));
  const calls = nodes.filter((node) => node.type === 'CallExpression');

  const isUnused = (node: AnyNode) =>
    declaredBy(node).some(([name, value]) => isFunction(value) && !used.has(name));
  const checks = (node: AnyNode) =>
    node.type === 'ThrowStatement' ||
    (node.type === 'CallExpression' &&
      /\b(assert|exit|\w*[eE]qual|ok)\b/.test(source.slice(node.callee.start, node.callee.end).slice(-40)));
  if (!tree.body.some((node) => !isUnused(node) && listNodes(node).some(checks))) {
    if (nodes.some(checks)) throw badTest('it has assertions, and none of them ran');
    if (nodes.some((node) => node.type === 'ExpressionStatement' && isComparison(node.expression))) {
      throw badTest('it has a comparison without `assert`, which checks nothing');
    }
  }

  const hasOwnAssert = nodes
    .flatMap(declaredBy)
    .some(([name, value]) => name === 'assert' && (isFunction(value) || value?.type === 'ObjectExpression'));
  const assertions = hasOwnAssert ? [] : calls.filter(isAssertion);
  const callsTo = (name: string) => calls.filter(({ callee }) => identifier(callee) === name);
  const isFramework = (name: string) =>
    // Beside other checks, `expect` may be the function under test.
    name === 'expect'
      ? !nodes.some(checks)
      : FRAMEWORK.includes(name) && callsTo(name).some((call) => isFunction(call.arguments[1]));
  return {
    /** Each call whose result is dropped has become `$watch(call, mustSettle)`. */
    source: watchDropped(source, nodes),
    hasAssertions: assertions.length > 0,
    entry,
    /** The body of a function that returns the test's own copy of the prompt's helpers, by name. */
    helpers: readHelpers(prompts, entry),
    names: [...used],
    /** The names that it never declares or assigns. */
    free,
    /** The free names that it calls. */
    called: calls.map(({ callee }) => identifier(callee)).filter((name) => free.includes(name)),
    methods: [...new Set(calls.map(calledMethod))],
    /** What the sandbox must have for it. Any other unknown name may be one for the program to define. */
    needs: {
      modules: callsTo('require').flatMap(({ arguments: [name] }) =>
        name?.type === 'Literal' ? `${name.value}` : [],
      ),
      assertions: assertions.map(calledMethod).filter((name) => name !== '' && name !== 'assert'),
      globals: free.filter((name) => name !== entry && (NODE_GLOBALS.includes(name) || isFramework(name))),
    },
  };
}

function isComparison(node: AnyNode): boolean {
  if (node.type === 'CallExpression')
    return calledMethod(node) === 'log' && node.arguments.some(isComparison);
  return node.type === 'BinaryExpression' && /^([!=]==?|[<>]=?)$/.test(node.operator);
}

/** QuickJS does not tell of unhandled rejections, and a program could leave the rest of a test waiting. */
function watchDropped(source: string, nodes: AnyNode[]): string {
  const insertions = nodes.flatMap((node): [at: number, text: string][] => {
    const call = node.type === 'ExpressionStatement' ? node.expression : undefined;
    if (call?.type !== 'CallExpression') return [];
    // As in `cancelled.then(() => { ran = true })`.
    const mayHang = calledMethod(call) === 'then' && call.arguments.every(onlyRecords);
    return [
      [call.start, ' $watch('],
      [call.end, `, ${!mayHang})`],
    ];
  });
  insertions.sort(([a], [b]) => a - b);
  const pieces = insertions.map(([at, text], i) => source.slice(insertions[i - 1]?.[0] ?? 0, at) + text);
  return pieces.join('') + source.slice(insertions.at(-1)?.[0] ?? 0);
}

/** A callback that holds no check that a right program would reach. */
function onlyRecords(callback: AnyNode): boolean {
  const mayCheck = (node: AnyNode) =>
    node.type === 'IfStatement' ||
    (node.type === 'CallExpression' && !['fail', 'push', 'log'].includes(calledMethod(node)));
  return isFunction(callback) && !listNodes(callback).some(mayCheck);
}

/** The prompt's finished functions, classes and constants. Its variables are the program's to change. */
function readHelpers(prompts: string[], entry: string | undefined): string {
  const isEmpty = (node: AnyNode) => isFunction(node) && Object(node).body.body?.length === 0;
  const isTask = ([name, value]: Declared) => name === entry || (!!value && listNodes(value).some(isEmpty));
  const isToFill = ([, value]: Declared) =>
    value?.type === 'NewExpression' || (Object(value).elements ?? Object(value).properties)?.length === 0;
  for (const prompt of prompts) {
    let declarations: AnyNode[];
    try {
      declarations = parseScript(prompt).body.filter((node) => declaredBy(node).length > 0);
    } catch {
      continue; // it is prose, or ends inside the function
    }
    const given = declarations.filter((node) => !declaredBy(node).some(isTask));
    // If nothing is left to write, the task is to change what is there.
    if (entry === undefined && prompt === prompts[0] && given.length === declarations.length) break;
    const names = given.flatMap((node) =>
      declaredBy(node)
        .filter((one) => isFunction(one[1]) || (!/let|var/.test(Object(node).kind) && !isToFill(one)))
        .flatMap(([name]) => name || []),
    );
    return `${given.map(({ start, end }) => prompt.slice(start, end)).join(';\n')};\nreturn { ${names} };`;
  }
  return 'return {};';
}
