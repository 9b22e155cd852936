import type { Episode } from './episode.js';

export interface StrategyContext<Task = unknown> {
  /** The whole input row. */
  task: Task;
  /** A new episode, with the next sample number and nothing generated. */
  start(): Episode;
  /** Generates a new episode to its end and scores it. A failure of that episode alone is in its `error`. */
  advance(episode: Episode): Promise<Episode>;
}

/** Decides which episodes a task gets. */
export type Strategy<Task = unknown> = (context: StrategyContext<Task>) => Promise<readonly Episode[]>;
