// Joins a visitor's WebSocket to the guest's. A message wakes the VM and keeps it awake for a while, and a ping does
// neither. The gateway answers the visitor's pings itself, so the WebSocket stays open while the VM sleeps.
import type { Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { controlFrame, FrameSplitter, OPCODE } from '../../http/frames.js';
import type { GuestSocket } from './guest-socket.js';

const HOLD_MS = 10_000;
/** How long a visitor may be silent before TCP checks that it is still there. */
const PROBE_AFTER_MS = 60_000;
/** Control frames for a visitor that reads nothing are dropped beyond this. */
const MAX_UNSENT_BYTES = 1024 * 1024;

/** `head` was read together with the handshake. */
interface Side<S> {
  socket: S;
  head: Buffer;
}

export async function carryWebSocket(
  visitor: Side<Socket>,
  guest: Side<GuestSocket>,
  signal: AbortSignal,
): Promise<void> {
  const { call } = guest.socket;
  const [fromVisitor, fromGuest] = [new FrameSplitter(), new FrameSplitter()];
  const holdTimer = setTimeout(() => call.setHold(false), HOLD_MS).unref();
  const hold = (): void => {
    call.setHold(true);
    holdTimer.refresh();
  };
  /** The gateway's own frame, which waits while the guest is in the middle of one. */
  let ownFrame: Buffer | undefined;
  let isPongOwed = false;
  const sendOwnFrame = (): void => {
    if (!ownFrame || !fromGuest.isBetweenFrames) return;
    if (visitor.socket.writable && visitor.socket.writableLength < MAX_UNSENT_BYTES)
      visitor.socket.write(ownFrame);
    ownFrame = undefined;
  };

  async function* toGuest(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks)
      for (const { bytes, control } of fromVisitor.split(chunk)) {
        if (!control) hold();
        else if (control.opcode === OPCODE.pong) {
          // Pongs that nobody asked for would pile up while the VM sleeps.
          if (!isPongOwed && call.isVmAsleep) continue;
          isPongOwed = false;
        } else if (control.opcode === OPCODE.ping || call.isVmAsleep) {
          ownFrame = controlFrame(
            control.opcode === OPCODE.ping ? OPCODE.pong : OPCODE.close,
            control.payload,
          );
          sendOwnFrame();
          if (control.opcode === OPCODE.close) visitor.socket.destroySoon();
          if (call.isVmAsleep) continue;
        }
        yield bytes;
      }
  }

  async function* toVisitor(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks)
      for (const { bytes, control } of fromGuest.split(chunk)) {
        if (!control) hold();
        else if (control.opcode === OPCODE.ping) isPongOwed = true;
        // The visitor has had the gateway's pong already.
        else if (control.opcode === OPCODE.pong) continue;
        yield bytes;
        sendOwnFrame();
      }
  }

  visitor.socket.setTimeout(0).setKeepAlive(true, PROBE_AFTER_MS);
  for (const { socket, head } of [visitor, guest]) if (head.length > 0) socket.unshift(head);
  try {
    await Promise.all([
      pipeline(visitor.socket, toGuest, guest.socket, { signal }),
      pipeline(guest.socket, toVisitor, visitor.socket, { signal }),
    ]);
  } finally {
    clearTimeout(holdTimer);
    guest.socket.destroy();
    visitor.socket.destroy();
  }
}
