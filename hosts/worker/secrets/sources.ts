// Reads the operator's list of secrets, and fetches each value by reading a file or running a command on the host.
// No error here holds a value or a command's output.
import { createReadStream } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { execa } from 'execa';
import { z } from 'zod';
import { isEmpty, listOrOne, withEmptyFields } from '../../../schemas/config/file-fields.js';
import { readSettingsFile } from '../../../schemas/config/settings-file.js';
import { parseYaml } from '../../../schemas/config/yaml.js';
import { hasCode, messageOf, TorporError } from '../../../schemas/errors.js';
import { LIMITS } from '../../../schemas/limits.js';
import { decodeText, parseJson } from '../../../schemas/parsing/parse.js';
import { durationMs, PositiveDuration } from '../../../schemas/values/duration.js';
import { Name } from '../../../schemas/values/names.js';
import { CommandLine, toArgv } from '../../../schemas/values/options.js';
import { type Binding, BindingFields, bindingOf, problemWithBinding } from './binding.js';

const FETCH_TIMEOUT_MS = 10_000;
/** A secret is fetched again when this much of its life has passed. */
const RENEW_AT_FRACTION = 2 / 3;
const MIN_RENEW_MS = 500;

const Source = z
  .strictObject({
    file: z.string().min(1).optional(),
    command: CommandLine.optional(),
    format: z.enum(['text', 'json']).default('text'),
    ttl: PositiveDuration.optional(),
    templates: listOrOne(
      z.array(z.union([Name, z.literal('*')], 'list the templates that may have it, or ["*"]')),
    ),
    ...BindingFields.shape,
  })
  .refine(({ file, command }) => (file === undefined) !== (command === undefined), 'give "file" or "command"')
  .superRefine((source, context) => {
    const message = problemWithBinding(source);
    if (message !== undefined) context.addIssue({ code: 'custom', message });
  });
type Source = z.infer<typeof Source>;

const Sources = z.preprocess(
  (value) => (isEmpty(value) ? {} : value),
  z.record(Name, withEmptyFields(Source, ['hosts'])),
);
const JsonSecret = z.object({ value: z.string(), expiresAt: z.iso.datetime({ offset: true }).optional() });

/** A secret that never expires is still read again this often, so that a change reaches a VM that stays awake. */
const REREAD_MS = 60_000;

export interface SecretRequester {
  vm: string;
  template: string;
}

/** Times are on the wall clock. */
export interface Secret {
  value: string;
  renewAtMs: number;
  expiresAtMs: number;
  /** Set if the host adds the value to requests, and the guest never gets it. */
  binding?: Binding | undefined;
}

/** The operator's file is read at each use, so a change to it needs no restart. */
export class SecretSources {
  private constructor(private readonly file: string) {}

  /** Checks the file. `mustExist` is for a file that the operator named with --secrets. */
  static async open(file: string, { mustExist }: { mustExist: boolean }): Promise<SecretSources> {
    const sources = new SecretSources(resolve(file));
    await sources.#read(mustExist);
    return sources;
  }

  async assertAllowed(names: string[] = [], template: string): Promise<void> {
    for (const name of names) await this.#sourceFor(name, template);
  }

  /** Whether any of these secrets is bound to hosts. */
  async hasBound(names: string[] = []): Promise<boolean> {
    const sources = names.length > 0 ? await this.#read(false) : undefined;
    return names.some((name) => sources?.get(name)?.hosts !== undefined);
  }

  async fetch(name: string, requester: SecretRequester): Promise<Secret> {
    const source = await this.#sourceFor(name, requester.template);
    const requestedAtMs = Date.now();
    try {
      const bytes = await this.#readFileOrRunCommand(name, source, requester);
      const { value, expiresAt } = decode(bytes, source.format);
      if (value === '') throw new Error('it is empty');
      const expiresAtMs = Math.min(
        expiresAt === undefined ? Infinity : Date.parse(expiresAt),
        requestedAtMs + durationMs(source.ttl ?? 'never'),
      );
      if (expiresAtMs <= Date.now()) throw new Error('it has expired already');
      const renewAfterMs =
        expiresAtMs === Infinity ? REREAD_MS : RENEW_AT_FRACTION * (expiresAtMs - requestedAtMs);
      const binding = await bindingOf(source, value, dirname(this.file));
      return { value, binding, expiresAtMs, renewAtMs: requestedAtMs + Math.max(renewAfterMs, MIN_RENEW_MS) };
    } catch (error) {
      const fault = `The secret ${name} could not be fetched: ${messageOf(error).replace(/\.$/, '')}`;
      throw new TorporError('secret_unavailable', `${fault}. Check its entry in ${this.file} on the host.`);
    }
  }

  async #sourceFor(name: string, template: string): Promise<Source> {
    const sources = await this.#read(false).catch((error: unknown) => {
      throw new TorporError('secret_unavailable', messageOf(error));
    });
    const source = sources.get(name);
    if (source?.templates.some((allowed) => allowed === '*' || allowed === template)) return source;
    const fault = source
      ? `The template ${template} may not have the secret ${name}`
      : `The host has no secret named ${name}`;
    const remedy = `Allow it in ${this.file} on the host, or take it out of "secrets".`;
    throw new TorporError('forbidden', `${fault}. ${remedy}`);
  }

  async #read(mustExist: boolean): Promise<Map<string, Source>> {
    const bytes = await readSettingsFile(this.file, (error) => {
      if (!mustExist && hasCode(error, 'ENOENT')) return Buffer.alloc(0);
      const message = `The list of secrets cannot be read (${messageOf(error)}). Check --secrets.`;
      throw new TorporError('invalid_request', message);
    });
    return new Map(Object.entries(parseYaml(Sources, bytes, this.file)));
  }

  async #readFileOrRunCommand(
    name: string,
    source: Source,
    { vm, template }: SecretRequester,
  ): Promise<Uint8Array> {
    const { file = '', command } = source;
    const cwd = dirname(this.file);
    const tooLarge = new Error(`it is over the limit of ${LIMITS.secretBytes} bytes`);
    if (!command) {
      const signal = AbortSignal.timeout(FETCH_TIMEOUT_MS);
      const bytes = await buffer(createReadStream(resolve(cwd, file), { end: LIMITS.secretBytes, signal }));
      if (bytes.length > LIMITS.secretBytes) throw tooLarge;
      return bytes;
    }
    const [program = '', ...args] = toArgv(command, '/bin/sh');
    const running = execa(program, args, {
      cwd,
      env: { TORPOR_SECRET: name, TORPOR_VM: vm, TORPOR_TEMPLATE: template },
      stdin: 'ignore',
      stderr: 'ignore',
      encoding: 'buffer',
      stripFinalNewline: false,
      maxBuffer: LIMITS.secretBytes,
      timeout: FETCH_TIMEOUT_MS,
      killSignal: 'SIGKILL',
      reject: false,
    });
    // A child of the command may hold its output open for ever, so the pipe is closed just after the time-out.
    const cutOff = setTimeout(() => running.stdout.destroy(), FETCH_TIMEOUT_MS + 100);
    const result = await running.finally(() => clearTimeout(cutOff));
    if (result.isMaxBuffer) throw tooLarge;
    if (result.timedOut || result.durationMs > FETCH_TIMEOUT_MS)
      throw new Error(`its command took over ${FETCH_TIMEOUT_MS / 1000} s`);
    if (!result.failed) return result.stdout;
    const reason = result.code ?? result.signal ?? `exit code ${result.exitCode ?? ''}`;
    throw new Error(`its command failed (${reason})`);
  }
}

/** A text loses the byte order mark and the last line break that an editor or `echo` adds. */
function decode(bytes: Uint8Array, format: Source['format']): z.infer<typeof JsonSecret> {
  if (format === 'json') return parseJson(JsonSecret, bytes, 'JSON');
  return { value: decodeText(bytes, 'its value').replace(/\r?\n$/, '') };
}
