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
