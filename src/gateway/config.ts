// Reads the gateway's file, and the secrets that it names from environment variables and other files.
import { dirname, resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { GatewayFile, type Secret } from '../../schemas/config/gateway.js';
import { readSettingsFile } from '../../schemas/config/settings-file.js';
import { parseYaml } from '../../schemas/config/yaml.js';
import { messageOf, TorporError } from '../../schemas/errors.js';
import { decodeText } from '../../schemas/parsing/parse.js';
import type { Grant } from '../access/principal.js';
import { type LinksConfig, linksConfigOf } from './links/config.js';
import { standardKey } from './signing.js';

export const TOKEN_VARIABLE = 'TORPOR_GATEWAY_TOKEN';
const MIN_TOKEN_CHARACTERS = 16;

/** An entry of the file, with its name and the values of its secrets. */
type Resolved<Section extends 'webhooks' | 'outbound'> = Omit<GatewayFile[Section][string], 'secret'> & {
  name: string;
  secrets: string[];
};
export type Webhook = Resolved<'webhooks'>;
export type Outbound = Resolved<'outbound'>;

export interface Config {
  listen?: string | undefined;
  tls?: { cert: string; key: string } | undefined;
  links?: LinksConfig | undefined;
  tokens: (Grant & { secret: string })[];
  webhooks: Webhook[];
  outbound: Outbound[];
}

/** The variable `TORPOR_GATEWAY_TOKEN` adds a token that may do everything. `linkDomain` is for a file that names none. */
export async function readConfig(
  file: string | undefined,
  environment: NodeJS.ProcessEnv = process.env,
  linkDomain?: string,
): Promise<Config> {
  const invalid = (place: string, what: string): TorporError =>
    new TorporError('invalid_request', `Invalid ${file ?? 'settings'}: "${place}": ${what}.`);
  const unreadable = (error: unknown): never => {
    const message = `The gateway's file cannot be read (${messageOf(error)}). Check the path.`;
    throw new TorporError('invalid_request', message);
  };
  const settings =
    file === undefined
      ? GatewayFile.parse({})
      : parseYaml(GatewayFile, await readSettingsFile(file, unreadable), file);

  const checkSecret = (secret: string, place: string, kind: string): string => {
    if (secret === '') throw invalid(place, 'the secret is empty or not set');
    if (kind === 'token' && (secret.length < MIN_TOKEN_CHARACTERS || /[^!-~]/.test(secret)))
      throw invalid(
        place,
        `a token needs ${MIN_TOKEN_CHARACTERS} or more characters of ASCII, and no space. Make one with "openssl rand -hex 32"`,
      );
    if (kind === 'standard' && !standardKey(secret))
      throw invalid(
        place,
        'it must be "whsec_" and 16 or more bytes in base64. Make one with "echo whsec_$(openssl rand -base64 32)"',
      );
    return secret;
  };
  const readText = async (path: string, place: string): Promise<string> => {
    const named = resolve(dirname(file ?? '.'), path);
    const bytes = await readSettingsFile(named, (error) => {
      throw invalid(place, `its file cannot be read (${messageOf(error)})`);
    });
    return decodeText(bytes, `${named}, the file of "${place}",`);
  };
  const readTls = async ({ cert, key = cert }: NonNullable<GatewayFile['tls']>): Promise<Config['tls']> => {
    const tls = { cert: await readText(cert, 'tls.cert'), key: await readText(key, 'tls.key') };
    try {
      createSecureContext(tls);
      return tls;
    } catch (error) {
      throw invalid(
        'tls',
        `give a certificate and its own key, in PEM and with no password (${messageOf(error)})`,
      );
    }
  };
  const readSecret = async ({ env, file: path }: Secret, place: string, kind: string): Promise<string> => {
    if (env !== undefined) return checkSecret(environment[env]?.trim() ?? '', `${place}.env: ${env}`, kind);
    return checkSecret((await readText(path ?? '', place)).trim(), place, kind);
  };
  const readSecrets = (secrets: Secret[], place: string, kind: string): Promise<string[]> =>
    Promise.all(secrets.map((secret) => readSecret(secret, `${place}.secret`, kind)));

  const tls = settings.tls && (await readTls(settings.tls));
  const links = linksConfigOf({ domain: linkDomain, routes: {}, ...settings.links }, !!tls, invalid);
  const config: Config = { listen: settings.listen, tls, links, tokens: [], webhooks: [], outbound: [] };
  for (const [name, { secret, ...token }] of Object.entries(settings.tokens)) {
    const value = await readSecret(secret, `tokens.${name}.secret`, 'token');
    if (config.tokens.some((other) => other.secret === value))
      throw invalid(`tokens.${name}.secret`, 'another token has the same');
    config.tokens.push({ ...token, name, secret: value });
  }
  const adminToken = environment[TOKEN_VARIABLE]?.trim();
  if (adminToken) {
    const secret = checkSecret(adminToken, TOKEN_VARIABLE, 'token');
    config.tokens.push({ name: TOKEN_VARIABLE, scopes: ['admin'], secret });
  }
  for (const [name, { secret, ...hook }] of Object.entries(settings.webhooks)) {
    const kind = hook.provider === 'cloudevents' ? 'token' : hook.provider;
    config.webhooks.push({ ...hook, name, secrets: await readSecrets(secret, `webhooks.${name}`, kind) });
  }
  for (const [name, { secret, ...target }] of Object.entries(settings.outbound)) {
    const secrets = await readSecrets(secret, `outbound.${name}`, 'standard');
    config.outbound.push({ ...target, name, secrets });
  }
  if (links ?? config.tokens.length + config.webhooks.length + config.outbound.length > 0) return config;
  throw new TorporError(
    'invalid_request',
    `The gateway never runs without authentication. Set ${TOKEN_VARIABLE}, for example to "$(openssl rand -hex 32)", or give --config a file with tokens or webhooks.`,
  );
}
