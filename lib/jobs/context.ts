// How a job talks to whoever runs it, and what it must close when it ends.
import type { DownloadProgress } from '../model/checkpoint.js';
import type { QueueObserver } from '../queue/protocol.js';

export interface Observer<Progress = never> extends QueueObserver {
  onDownload(progress: DownloadProgress): void;
  /** The work begins. Aborting the returned signal stores what is finished and ends the job. */
  onStart(progress: () => Progress): AbortSignal;
  /** The work is over, and `progress` may not be called any more. */
  onEnd(): void;
  /** Words an episode's error that is stored, as the caller would show it. */
  reword(message: string): string;
}

interface Resource {
  close(): Promise<void>;
}

export interface Context<Progress = never> extends Observer<Progress>, Resource {
  /** `close` closes these, the latest first. */
  own<T extends Resource>(resource: T): T;
}

export function createContext<Progress>(observer: Partial<Observer<Progress>>): Context<Progress> {
  const resources: Resource[] = [];
  const close = async (): Promise<void> => resources.pop()?.close().finally(close);
  return {
    onWarning() {},
    onNotice() {},
    onDownload() {},
    onEnd() {},
    onStart: () => new AbortController().signal,
    reword: (message) => message,
    ...observer,
    own(resource) {
      resources.push(resource);
      return resource;
    },
    close,
  };
}
