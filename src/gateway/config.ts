// Reads the gateway's file, and the secrets that it names.
import { dirname, resolve } from 'node:path';
import { messageOf, TorporError } from '../../schemas/errors.js';
import { GatewayFile, type Secret } from '../../schemas/config/gateway.js';
import { readSettingsFile } from '../../schemas/config/settings-file.js';
import { decodeText } from '../../schemas/parsing/text.js';
import { parseYaml } from '../../schemas/config/yaml.js';
import type { Grant } from './auth.js';
import { standardKey } from './signing.js';

export const TOKEN_VARIABLE = 'TORPOR_GATEWAY_TOKEN';
const LEAST_TOKEN_CHARACTERS = 16;

type Resolved<Section extends 'webhooks' | 'outbound'> = Omit<GatewayFile[Section][string], 'secret'> & {
  name: string;
  secrets: string[];
};
export type Webhook = Resolved<'webhooks'>;
export type Outbound = Resolved<'outbound'>;

export interface Config {
  listen?: string | undefined;
  tokens: (Grant & { secret: string })[];
  webhooks: Webhook[];
  outbound: Outbound[];
}

/** The variable `TORPOR_GATEWAY_TOKEN` adds a token that may do everything. */
export async function readConfig(
  file: string | undefined,
  environment: NodeJS.ProcessEnv = process.env,
): Promise<Config> {
  const fault = (place: string, what: string): TorporError =>
    new TorporError('invalid_request', `Invalid ${file ?? 'settings'}: "${place}": ${what}.`);
  const read = (path: string, what: (reason: string) => TorporError): Promise<Buffer> =>
    readSettingsFile(path, (error) => {
      throw what(messageOf(error));
    });
  const unreadable = (reason: string): TorporError =>
    new TorporError('invalid_request', `The gateway's file cannot be read (${reason}). Check the path.`);
  const given =
    file === undefined ? GatewayFile.parse({}) : parseYaml(GatewayFile, await read(file, unreadable), file);

  const checked = (secret: string, place: string, kind: string): string => {
    if (secret === '') throw fault(place, 'the secret is empty or not set');
    if (kind === 'token' && (secret.length < LEAST_TOKEN_CHARACTERS || /[^!-~]/.test(secret)))
      throw fault(
        place,
        `a token needs ${LEAST_TOKEN_CHARACTERS} or more characters of ASCII, and no space. Make one with "openssl rand -hex 32"`,
      );
    if (kind === 'standard' && !standardKey(secret))
      throw fault(
        place,
        'it must be "whsec_" and 16 or more bytes in base64. Make one with "echo whsec_$(openssl rand -base64 32)"',
      );
    return secret;
  };
  const secretOf = async ({ env, file: path }: Secret, place: string, kind: string): Promise<string> => {
    if (env !== undefined) return checked(environment[env]?.trim() ?? '', `${place}.env: ${env}`, kind);
    const secretFile = resolve(dirname(file ?? '.'), path ?? '');
    const bytes = await read(secretFile, (reason) => fault(place, `its file cannot be read (${reason})`));
    return checked(decodeText(bytes, `${secretFile}, the file of "${place}",`).trim(), place, kind);
  };
  const secretsOf = (secrets: Secret[], place: string, kind: string): Promise<string[]> =>
    Promise.all(secrets.map((secret) => secretOf(secret, `${place}.secret`, kind)));

  const config: Config = { listen: given.listen, tokens: [], webhooks: [], outbound: [] };
  for (const [name, { secret, ...token }] of Object.entries(given.tokens)) {
    const value = await secretOf(secret, `tokens.${name}.secret`, 'token');
    if (config.tokens.some((other) => other.secret === value))
      throw fault(`tokens.${name}.secret`, 'another token has the same');
    config.tokens.push({ ...token, name, secret: value });
  }
  const own = environment[TOKEN_VARIABLE]?.trim();
  if (own)
    config.tokens.push({
      name: TOKEN_VARIABLE,
      scopes: ['admin'],
      secret: checked(own, TOKEN_VARIABLE, 'token'),
    });
  for (const [name, { secret, ...hook }] of Object.entries(given.webhooks))
    config.webhooks.push({
      ...hook,
      name,
      secrets: await secretsOf(
        secret,
        `webhooks.${name}`,
        hook.provider === 'cloudevents' ? 'token' : hook.provider,
      ),
    });
  for (const [name, { secret, ...target }] of Object.entries(given.outbound))
    config.outbound.push({
      ...target,
      name,
      secrets: await secretsOf(secret, `outbound.${name}`, 'standard'),
    });
  if (config.tokens.length + config.webhooks.length + config.outbound.length > 0) return config;
  throw new TorporError(
    'invalid_request',
    `The gateway never runs without authentication. Set ${TOKEN_VARIABLE}, for example to "$(openssl rand -hex 32)", or give --config a file with tokens or webhooks.`,
  );
}
