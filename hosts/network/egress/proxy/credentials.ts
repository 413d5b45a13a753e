// Works out the headers that carry a request's bound secrets.
import type { IncomingHttpHeaders } from 'node:http';
import type { BoundSecret } from '../control.js';

interface Credentials {
  /** These replace the guest's headers of the same names. */
  headers: [name: string, value: string][];
  /** What the server must be verified against before it is sent them. */
  ca: string | undefined;
  /** The texts that would give a secret away if the server sent them back. */
  revealing: string[];
}

/** Of several secrets for one header, the guest picks one by sending its placeholder. The default is the first. */
export function credentialsFor(secrets: BoundSecret[], sent: IncomingHttpHeaders): Credentials {
  const offers = secrets.map((secret) => ({
    secret,
    asked: inGuestsForm(secret, String(sent[secret.header] ?? '')),
  }));
  const ranked = [...offers.filter(({ asked }) => asked), ...offers.filter(({ asked }) => !asked)];
  const ca = ranked[0]?.secret.ca;
  const headers = new Map<string, string>();
  for (const { secret, asked } of ranked)
    if (secret.ca === ca && !headers.has(secret.header))
      headers.set(secret.header, asked ?? inOperatorsForm(secret));
  const basics = [...headers.values(), ...secrets.map(inOperatorsForm)].flatMap(
    (text) => /^Basic ([^=]+)/.exec(text)?.[1] ?? [],
  );
  const values = secrets.flatMap(({ value, formerValue }) => [value, formerValue ?? value]);
  const revealing = [...values, ...basics].flatMap((text) => {
    const json = JSON.stringify(text).slice(1, -1);
    return [text, json, json.replaceAll('/', '\\/'), encodeURIComponent(text)];
  });
  return { headers: [...headers], ca, revealing: [...new Set(revealing)] };
}

/**
 * Puts the value in the place of its placeholder, so that one token can serve as `Bearer` for an API and as `Basic` for
 * git. Only these forms are taken: with free text around the value, a guest could steer what a server quotes of it.
 */
function inGuestsForm(secret: BoundSecret, sent: string): string | undefined {
  const { placeholder, value, header } = secret;
  if (sent === placeholder) return inOperatorsForm(secret);
  const [, scheme = '', token = ''] = /^(bearer|token|basic) +(\S+)$/i.exec(sent) ?? [];
  if (scheme.toLowerCase() !== 'basic') {
    if (token !== placeholder) return undefined;
    return header === 'authorization' && !value.includes(' ')
      ? `${scheme} ${value}`
      : inOperatorsForm(secret);
  }
  const [, username, password] =
    /^([\w.@+-]{0,128}):(.*)$/s.exec(Buffer.from(token, 'base64').toString()) ?? [];
  if (username === placeholder && password === '') return basic(value, '');
  return username !== undefined && password === placeholder
    ? basic(secret.username ?? username, value)
    : undefined;
}

/** A value with a space, such as "Bot abc", has its scheme already. */
function inOperatorsForm({ header, scheme, username, value }: BoundSecret): string {
  if (username !== undefined) return basic(username, value);
  if (scheme !== undefined) return `${scheme} ${value}`;
  return header === 'authorization' && !value.includes(' ') ? `Bearer ${value}` : value;
}

function basic(username: string, password: string): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
}
