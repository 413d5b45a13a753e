import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { parseJson } from '../../../schemas/parsing/parse.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './configuration.js';

const TIMEOUT_MS = 60_000;
/** A full snapshot writes and syncs all of a guest's memory. */
const SNAPSHOT_TIMEOUT_MS = 600_000;
const MOST_ANSWER_BYTES = 65_536;

const Fault = z.object({ fault_message: z.string() });

/** Firecracker's control protocol. A refusal, a dropped connection and an exit are all `machine_failed`. */
export class Api {
  constructor(private readonly vmm: VmmProcess) {}

  async put(path: string, body: object): Promise<void> {
    await this.#call('PUT', path, body);
  }

  async patch(path: string, body: object): Promise<void> {
    await this.#call('PATCH', path, body);
  }

  async get<T>(path: string, schema: z.ZodType<T>): Promise<T> {
    return parseJson(
      schema,
      Buffer.from(await this.#call('GET', path)),
      `answer of Firecracker to ${path}`,
      'machine_failed',
    );
  }

  /** Returns once it has finished what an earlier worker asked of it. */
  async untilIdle(): Promise<void> {
    await this.#call('GET', '/');
  }

  async #call(method: string, path: string, body?: object): Promise<string> {
    const socket = await this.vmm.connect(FILE.api);
    const timeoutMs = path === '/snapshot/create' || path === '/' ? SNAPSHOT_TIMEOUT_MS : TIMEOUT_MS;
    const signal = AbortSignal.timeout(timeoutMs);
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        // Given whole to `end`, a body gets a Content-Length. Firecracker cannot read a chunked one.
        request(
          { method, path, createConnection: () => socket, signal, maxHeaderSize: MOST_ANSWER_BYTES },
          resolve,
        )
          .on('error', reject)
          .end(body && JSON.stringify(body));
      });
      if (response.statusCode === 204) return '';
      if (!(Number(response.headers['content-length']) <= MOST_ANSWER_BYTES))
        throw new Error('its answer is too long');
      const answer = await text(response);
      if (response.statusCode === 200) return answer;
      const fault = Fault.safeParse(JSON.parse(answer)).data?.fault_message ?? answer;
      throw new TorporError('machine_failed', `Firecracker refused ${path}: ${fault}`);
    } catch (error) {
      if (hasCode(error, 'machine_failed')) throw error;
      if (signal.aborted)
        throw new TorporError(
          'timeout',
          `Firecracker did not finish ${path} in ${timeoutMs / 1000} s. The host may be overloaded.`,
        );
      throw new TorporError(
        'machine_failed',
        `Firecracker failed during ${path} (${messageOf(error)}): ${await this.vmm.lastWords()}`,
        { cause: error },
      );
    } finally {
      socket.destroy();
    }
  }
}
