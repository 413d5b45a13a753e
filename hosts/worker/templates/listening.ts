// Finds out whether a guest's HTTP app has opened its port. It reads the kernel's list, so the app sees no request.
import { BUSYBOX } from '../../../schemas/guest/tools.js';
import type { Guest } from '../machines/guest.js';

const MAX_PORTS_SHOWN = 10;
/** 0A is the state LISTEN. A busy server's other sockets are left out in the guest, as they could fill the output. */
const LIST_LISTENERS = [BUSYBOX, 'grep', '-hs', ' 0A ', '/proc/net/tcp', '/proc/net/tcp6'];
/** All addresses, 127.0.0.1, ::1 and ::ffff:127.0.0.1, as /proc/net writes them. */
const LOCAL_LISTENER = /^ *\d+: (?:0+|0100007F|0{24}01000000|0{16}FFFF0{4}0100007F):([\dA-F]{4}) /gm;

/** Returns undefined if something listens on the port, and otherwise a sentence for an error message. */
export async function whyNotListening(guest: Guest, port: number): Promise<string | undefined> {
  const listed = Buffer.from((await guest.runInternalProgram(LIST_LISTENERS))?.stdout ?? '', 'base64');
  const found = [...listed.toString('latin1').matchAll(LOCAL_LISTENER)];
  const ports = new Set(found.map(([, digits = '']) => Number.parseInt(digits, 16)));
  if (ports.has(port)) return undefined;
  const others = [...ports].slice(0, MAX_PORTS_SHOWN).join(', ');
  const remedy = others
    ? `The open ports are: ${others}. Correct "http.port", or the app's own setting.`
    : 'Have the app listen on it, at 127.0.0.1 or at all addresses.';
  return `Nothing listens on port ${port}, which "http" names. ${remedy}`;
}
