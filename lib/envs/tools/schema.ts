// What a tool's JSON schema says about the arguments of a call.
import { parseLiteral } from '../../text/literal.js';

/** What is wrong with a call's arguments, in words for the policy. */
export type ArgumentCheck = (args: unknown) => string | undefined;

/** Throws if the JSON schema is not one. */
export async function compileSchema(schema: object): Promise<ArgumentCheck> {
  const { fromJSONSchema } = await import('zod');
  const type = fromJSONSchema(schema as Parameters<typeof fromJSONSchema>[0]);
  return (args) =>
    type
      .safeParse(args)
      .error?.issues.map(({ path, message }) => `${path.join('.') || 'arguments'}: ${message}`)
      .join('; ');
}

interface JsonSchema {
  properties?: Record<string, unknown>;
  [keyword: string]: unknown;
}

interface FunctionSchema {
  name?: string;
  parameters?: JsonSchema;
}

export function findTool(name: string, tools: readonly object[]): FunctionSchema | undefined {
  const schemas = tools.map((tool) => ('function' in tool ? tool.function : tool) as FunctionSchema | null);
  return schemas.find((schema) => schema?.name === name) ?? undefined;
}

/** An argument that was written without quotes. Only the schema tells 1 from "1". */
export function typedArgument(text: string, key: string, parameters: JsonSchema | undefined): unknown {
  const types = new Set(listTypes(parameters?.properties?.[key], parameters, new Set()));
  if ([...types].every((type) => type === 'string')) return text;
  // Templates write these as JSON or as Python does, and so do the models.
  const list = parseLiteral(`[${text.trim().replace(/^(true|false|null)$/i, (word) => word.toLowerCase())}]`);
  if (!Array.isArray(list) || list.length !== 1) return text;
  const [value] = list;
  if (value === null && /nan/i.test(text)) return text;
  return !types.has('string') || (typeof value !== 'string' && types.has(jsonType(value))) ? value : text;
}

function jsonType(value: unknown): string {
  return value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;
}

function listTypes(schema: unknown, root: JsonSchema | undefined, seen: Set<unknown>): string[] {
  if (typeof schema !== 'object' || schema === null || seen.has(schema)) return [];
  seen.add(schema);
  const { type, nullable, anyOf, oneOf, allOf, $ref, enum: choices, const: only } = schema as JsonSchema;
  const path = typeof $ref === 'string' ? $ref.split('/').slice(1) : undefined;
  const others = [anyOf, oneOf, allOf, path?.reduce<unknown>((node, key) => Object(node)[key], root)].flat();
  return [
    ...[type ?? []].flat().map((name) => (name === 'integer' ? 'number' : String(name))),
    ...(nullable === true ? ['null'] : []),
    ...[choices ?? [], only === undefined ? [] : [only]].flat().map(jsonType),
    ...others.flatMap((other) => listTypes(other, root, seen)),
  ];
}

export const NO_PARAMETERS: Record<string, unknown> = { type: 'object', properties: {} };

/** In the form that chat templates take. */
export function toolSchema(name: unknown, description: unknown, parameters: unknown): object {
  return { type: 'function', function: { name, description, parameters } };
}
