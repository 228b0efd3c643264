// What happens to a response's connection while the middleware waits for the handlers.

import type { ServerResponse } from "node:http";
import { finished } from "node:stream";

export type Callback = () => void;

/**
 * Calls `giveUp` when the handlers are not going to end the response. A handler goes on after a
 * hang-up, so it gets `graceMs`, but one that has failed halfway never ends its response.
 * Returns a function that stops the watch.
 */
export function watchConnection(
  response: ServerResponse,
  graceMs: number,
  giveUp: Callback,
): Callback {
  const { socket } = response.req;
  let grace: NodeJS.Timeout | undefined;
  const stopWatching = finished(response, () => {
    const hasHungUp = socket.readableEnded || socket.errored;
    const hasFailed = response.errored || (response.headersSent && !hasHungUp);
    grace = setTimeout(giveUp, hasFailed ? 0 : graceMs);
  });
  return () => {
    stopWatching();
    clearTimeout(grace);
  };
}

/**
 * Express destroys the socket when a handler throws after its response, as it takes the response
 * for sent. This puts that off until the returned function is called and the response has left.
 */
export function keepSocketOpen(response: ServerResponse): Callback {
  const { socket } = response;
  // The socket is gone, or it is still busy with the response to an earlier, pipelined request.
  if (!socket) return () => {};
  const { destroy } = socket;
  let isAsked = false;
  socket.destroy = (...args: [Error?]) => {
    if (args[0] || socket.readableEnded) return Reflect.apply(destroy, socket, args);
    isAsked = true;
    return socket;
  };
  return () => {
    socket.destroy = destroy;
    if (isAsked) finished(response, () => socket.destroy());
  };
}
