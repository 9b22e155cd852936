// An OpenEnv server on loopback. Its environment is a counter that starts at the seed and is done at 100.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';
import { type WebSocket, WebSocketServer } from 'ws';

type Data = Record<string, unknown>;

export interface MockOptions {
  capacity?: number;
  /** The properties of an action. Null for a server without /schema. */
  fields?: Data | null;
  token?: string;
  /** Replaces the reply to a step, unless it gives undefined. Null sends nothing. */
  onStep?(action: Data, socket: WebSocket): object | null | undefined;
  /** More fields for each observation. */
  extra?(): Data;
}

export const observed = (observation: Data, reward: unknown = null, done = false) => ({
  type: 'observation',
  data: { observation: { ...observation, metadata: { debug: Math.random() } }, reward, done },
});
export const refused = (code: string, message: string, errors?: Data[]) => ({
  type: 'error',
  data: { code, message, errors },
});

export async function mockOpenEnv(options: MockOptions = {}) {
  const { capacity = 1, fields = { add: { type: 'integer' } }, token, onStep, extra } = options;
  const mock = { url: '', live: 0, turnedAway: 0, resets: [] as Data[], steps: [] as Data[] };
  const isAllowed = (authorization?: string) => !token || authorization === `Bearer ${token}`;

  const server = createServer(({ url, headers }, response) => {
    const action = { type: 'object', additionalProperties: false, properties: { metadata: {}, ...fields } };
    response.statusCode = !isAllowed(headers.authorization) ? 401 : fields && url === '/schema' ? 200 : 404;
    response.end(JSON.stringify({ action }));
  });
  const sockets = new WebSocketServer({
    server,
    path: '/ws',
    verifyClient: ({ req }, done) => done(isAllowed(req.headers.authorization)),
  });

  sockets.on('connection', (socket) => {
    const send = (reply: object | null) => reply && socket.send(JSON.stringify(reply));
    if (mock.live >= capacity) {
      mock.turnedAway++;
      send(refused('CAPACITY_REACHED', 'Server at capacity'));
      return socket.close();
    }
    mock.live++;
    let isLive = true;
    const leave = () => {
      if (isLive) mock.live--;
      isLive = false;
      socket.close();
    };
    let total = 0;
    const step = ({ add }: Data) => {
      if (typeof add !== 'number')
        return refused('VALIDATION_ERROR', 'Invalid message', [{ loc: ['add'], msg: 'Field required' }]);
      total += add;
      if (add === 13) return refused('EXECUTION_ERROR', 'unlucky');
      return observed({ total, ...extra?.() }, add === 0 ? null : add, total >= 100);
    };
    socket.on('close', leave).on('message', (raw) => {
      const { type, data } = JSON.parse(String(raw));
      if (type === 'close') return leave();
      if (type === 'reset') {
        mock.resets.push(data);
        total = data.seed;
        return send(
          data.broken ? refused('EXECUTION_ERROR', 'no such level') : observed({ total, ...extra?.() }),
        );
      }
      mock.steps.push(data);
      const reply = onStep?.(data, socket);
      send(reply === undefined ? step(data) : reply);
    });
  });

  await once(server.listen(0, '127.0.0.1'), 'listening');
  mock.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => {
    for (const socket of sockets.clients) socket.terminate();
    server.close().closeAllConnections();
  });
  return mock;
}
