/** Header names as Torpor writes them. It reads them in any case. */
export const HEADER = {
  id: 'Torpor-Id',
  template: 'Torpor-Template',
  snapshot: 'Torpor-Snapshot',
  error: 'Torpor-Error',
  attempt: 'Torpor-Attempt',
  replay: 'Torpor-Replay',
  /** The id that a resent dead letter had at first. */
  originalId: 'Torpor-Original-Id',
  /** `<key> <count>`: the message's bytes are in that many parts, which were stored first. */
  parts: 'Torpor-Parts',
  timer: 'Torpor-Timer',
  /** A chunk's position within its attempt, counted from 0. */
  index: 'Torpor-Index',
  generation: 'Torpor-Generation',
  generationCounter: 'Torpor-Generation-Counter',
  /** Identifies the stored request that a result or reply answers. A repeat has the same id but another receipt. */
  receipt: 'Torpor-Receipt',
  /** `<type> <id>`: who sends the request. Only a valid `signature` proves it. */
  sender: 'Torpor-Sender',
  signature: 'Torpor-Signature',
  /** The id of a route's user, which only a gateway may give to an app. */
  user: 'Torpor-User',
  /** With `drop`, a message to a VM that does not exist leaves no dead letter. */
  ifMissing: 'Torpor-If-Missing',
  /** On the reply to such a message. */
  dropped: 'Torpor-Dropped',
  /** The options, as JSON, of the VM that the message creates. */
  options: 'Torpor-Options',
  /** With `delete`, the VM is deleted once it has answered the message. */
  afterReply: 'Torpor-After-Reply',
  /** `<count> <vm>…`: how many messages between agents have led to this one, and the VMs that wait for it. */
  chain: 'Torpor-Chain',
  traceparent: 'traceparent',
  contentType: 'Content-Type',
} as const;

/** A host obeys these only if a gateway or a host has signed the message. */
export const PROXY_HEADERS = [HEADER.options, HEADER.afterReply, HEADER.chain];

export type HeaderList = [name: string, value: string][];

export function headerValue(headers: HeaderList, name: string): string | undefined {
  const wanted = name.toLowerCase();
  return headers.find(([key]) => key.toLowerCase() === wanted)?.[1];
}

/** Matches a header's name, or another single word of HTTP such as "Bearer". */
export const HTTP_TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
