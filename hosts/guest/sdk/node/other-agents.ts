// What an agent sends to other agents, and gets back from them.
import { AgentError, callJson, pathOf } from './api.js';

/** Calls with the same `key` count as one call, even if a retry of the message gives them other arguments. */
export interface CallKey {
  key?: string | undefined;
}

/** A VM's options, as far as an agent may set them. `name` becomes part of the child's name. */
export interface ChildOptions extends CallKey {
  name?: string;
  command?: string | string[];
  http?: { port: number; path?: string } | 'none';
  cwd?: string;
  env?: Record<string, string>;
  labels?: Record<string, string>;
  keepalive?: string;
  checkpoint?: string;
  timeout?: string;
  maxAttempts?: number;
  memoryMib?: number;
  ttl?: string;
}

/** A message that was queued for another agent. */
export interface Posted {
  vm: string;
  id: string;
}

/** Another agent's message has failed. `reason` is the code of that failure, such as `agent_failed`. */
export class CallError extends AgentError {
  constructor(
    readonly vm: string,
    readonly reason: string,
    message: string,
  ) {
    super('call_failed', `The message to ${vm} failed with ${reason}: ${message}`);
  }
}

/** Another agent's answer. */
export class Answer {
  constructor(
    readonly vm: string,
    readonly data: Buffer,
    readonly contentType: string | undefined,
  ) {}

  text(): string {
    return new TextDecoder().decode(this.data);
  }

  json(): unknown {
    return JSON.parse(this.text());
  }
}

type Piece =
  | { ok: true; data: string; size: number; contentType?: string }
  | { ok: false; error: { code: string; message: string } };

/** The supervisor gives a long answer in pieces. */
export async function readAnswer({ vm, id }: Posted): Promise<Answer> {
  const pieces: Buffer[] = [];
  for (let from = 0; ;) {
    const piece = await callJson<Piece>('GET', pathOf('answers', `${vm}/${id}`), {
      query: { from: String(from) },
    });
    if (!piece.ok) throw new CallError(vm, piece.error.code, piece.error.message);
    const data = Buffer.from(piece.data, 'base64');
    pieces.push(data);
    if ((from += data.length) >= piece.size) return new Answer(vm, Buffer.concat(pieces), piece.contentType);
  }
}
