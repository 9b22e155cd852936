/** Hears of every sample that ran out of room, and warns of the first that the context would have held. */
export function cacheWarning(
  { contextLength, cacheFlag }: { contextLength: number; cacheFlag: string },
  warn: (message: string) => void,
): (taskId: string, length: number) => void {
  let hasWarned = false;
  return (taskId, length) => {
    if (hasWarned || length >= contextLength) return;
    hasWarned = true;
    warn(
      `the cache cut a sample of task '${taskId}' short, at ${length} tokens with its prompt; ` +
        `with a larger ${cacheFlag} such rows would differ`,
    );
  };
}
