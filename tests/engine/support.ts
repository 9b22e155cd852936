import { onTestFinished } from 'vitest';
import { Engine, type EngineOptions } from '../../lib/index.js';

/** Closed when the test ends. */
export async function open(folder: string, options?: EngineOptions): Promise<Engine> {
  const engine = await Engine.load(folder, options);
  onTestFinished(() => engine.close());
  return engine;
}

export function bytesForBlocks(engine: Engine, blocks: number): number {
  const stats = engine.stats();
  return (stats.cacheBytes / stats.blocks.total) * blocks;
}
