import { describeError } from './errors.js';

const HEADERS = { 'Content-Type': 'text/event-stream', 'Cache-Control': 'no-cache' };

/**
 * Server-sent events. The reply waits for the first, so that a refusal still gets its status; a later error is an event.
 * Nothing waits for a slow reader, who would hold up the whole batch. At most its own output is buffered.
 */
export function eventStream(produce: (send: (event: object) => void) => Promise<void>): Promise<Response> {
  return new Promise((resolve, reject) => {
    let state: 'waiting' | 'open' | 'ended' = 'waiting';
    let controller: ReadableStreamDefaultController<Uint8Array>;
    const body = new ReadableStream<Uint8Array>({
      start(given) {
        controller = given;
      },
      cancel() {
        state = 'ended';
      },
    });

    // The events of one step go out in one write: a write costs more than making an event.
    let unsent = '';
    function flush(): void {
      if (state === 'open' && unsent !== '') controller.enqueue(Buffer.from(unsent));
      unsent = '';
    }

    function write(data: string): void {
      if (state === 'ended') return;
      if (state === 'waiting') resolve(new Response(body, { headers: HEADERS }));
      state = 'open';
      if (unsent === '') setImmediate(flush);
      unsent += `data: ${data}\n\n`;
    }

    const send = (event: object) => write(JSON.stringify(event));
    produce(send)
      .then(
        () => write('[DONE]'),
        (error) => (state === 'waiting' ? reject(error) : send({ error: describeError(error).error })),
      )
      .finally(() => {
        flush();
        if (state === 'open') controller.close();
        state = 'ended';
      });
  });
}
