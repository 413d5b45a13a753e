import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { parseJson } from '../../../schemas/parsing/parse.js';
import type { VmmProcess } from '../vmm-process.js';
import { FILE } from './files.js';

const TIMEOUT_MS = 60_000;
/** A full snapshot writes and syncs all of a guest's memory. */
const SNAPSHOT_TIMEOUT_MS = 600_000;
const MAX_ANSWER_BYTES = 65_536;

const Fault = z.object({ fault_message: z.string() });

/** A client of Firecracker's HTTP API. A refusal, a dropped connection and an exit all throw `machine_failed`. */
export class FirecrackerApi {
  constructor(private readonly vmm: VmmProcess) {}

  async put(path: string, body: object): Promise<void> {
    await this.#requestWithTimeout('PUT', path, body);
  }

  async patch(path: string, body: object): Promise<void> {
    await this.#requestWithTimeout('PATCH', path, body);
  }

  async get<T>(path: string, schema: z.ZodType<T>): Promise<T> {
    const answer = Buffer.from(await this.#requestWithTimeout('GET', path));
    return parseJson(schema, answer, `answer of Firecracker to ${path}`, 'machine_failed');
  }

  /** Returns once Firecracker has finished any request of an earlier worker. */
  async untilIdle(): Promise<void> {
    await this.#requestWithTimeout('GET', '/');
  }

  async #requestWithTimeout(method: string, path: string, body?: object): Promise<string> {
    const socket = await this.vmm.connect(FILE.api);
    // `untilIdle` asks for "/", and may have to wait behind an earlier worker's snapshot.
    const timeoutMs = path === '/snapshot/create' || path === '/' ? SNAPSHOT_TIMEOUT_MS : TIMEOUT_MS;
    const signal = AbortSignal.timeout(timeoutMs);
    const options = { method, path, createConnection: () => socket, signal, maxHeaderSize: MAX_ANSWER_BYTES };
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        // A body that is passed whole to `end` gets a Content-Length. Firecracker cannot read a chunked one.
        request(options, resolve)
          .on('error', reject)
          .end(body && JSON.stringify(body));
      });
      if (response.statusCode === 204) return '';
      if (!(Number(response.headers['content-length']) <= MAX_ANSWER_BYTES))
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
        `Firecracker failed during ${path} (${messageOf(error)}): ${await this.vmm.failureReason()}`,
        { cause: error },
      );
    } finally {
      socket.destroy();
    }
  }
}
