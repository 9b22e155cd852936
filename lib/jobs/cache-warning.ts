import type { Episode } from '../rollout/episode.js';

/** Looks at finished groups, and warns of the first sample that only the cache's size can have cut short. */
export function cacheWarning(
  limits: { maxTokens: number; contextLength: number },
  warn: (message: string) => void,
): (episodes: readonly Episode[]) => void {
  let hasWarned = false;
  return (episodes) => {
    for (const { taskId, finishReason, promptIds, completionIds } of episodes) {
      if (hasWarned || finishReason !== 'length') continue;
      const length = (promptIds?.length ?? 0) + completionIds.length;
      if (completionIds.length >= limits.maxTokens || length >= limits.contextLength) continue;
      hasWarned = true;
      warn(
        `the cache holds ${length} tokens, which cut a sample of task '${taskId}' short of --max-tokens; ` +
          'with a larger --cache-size such rows would differ',
      );
    }
  };
}
