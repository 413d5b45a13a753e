// The host names of network policies and of bound secrets, such as `api.example.com` and `*.example.com:8443`.
// The egress proxy loads this file at each start, so it imports nothing.

/** A name without a port opens these. */
export const WEB_PORTS = [80, 443];
const MAX_NAME_LENGTH = 253;
const NAME = /^([a-z0-9_-]{1,63}\.)*(?!\d+$|0x[0-9a-f]*$)[a-z0-9_-]{1,63}$/;

export interface HostPattern {
  /** A name, or `*.` and a name. */
  host: string;
  port: number | undefined;
}

/** Writes an entry in the form that is stored and compared: lower case, Punycode, and no dot at the end. */
export function normalizeHostPattern(text: string): string {
  const [, wildcard = '', name, port = ''] = /^(\*\.)?([^\s/:@?#%\\*[\]]+?)\.?(:\d+)?$/.exec(text) ?? [];
  if (name === undefined) return text;
  if (/^[ -~]*$/.test(name))
    return isHostName(name.toLowerCase()) ? wildcard + name.toLowerCase() + port : text;
  return URL.canParse(`http://${name}`) ? wildcard + new URL(`http://${name}`).hostname + port : text;
}

/** Says what is wrong with a normalized entry. */
export function problemWithHostPattern(text: string): string | undefined {
  if (/^[a-z]+:\/\/|^[^/]*[a-z][^/]*\//i.test(text))
    return 'give only the host name, as in "api.example.com", without "https://" or a path';
  const [, host = '', port] = /^(.*?)(?::(\d+))?$/s.exec(text) ?? [];
  const name = host.replace(/^\*\./, '');
  if (name.includes('*')) return 'a "*" can only stand for the start of a name, as in "*.example.com"';
  if (!isHostName(name) || !host.includes('.')) return 'use a full host name, such as "api.example.com"';
  if (port !== undefined && (port.startsWith('0') || Number(port) > 65_535))
    return 'a port is a number from 1 to 65535';
  return undefined;
}

export function parseHostPattern(text: string): HostPattern {
  const [host = '', port] = text.split(':');
  return { host, port: port === undefined ? undefined : Number(port) };
}

export function portsOf({ port }: HostPattern): number[] {
  return port === undefined ? WEB_PORTS : [port];
}

/** `*.example.com` covers `a.example.com`, `a.b.example.com` and `*.b.example.com`, but not `example.com`. */
export function covers({ host }: HostPattern, name: string): boolean {
  return host.startsWith('*.') ? name.endsWith(host.slice(1)) : name === host;
}

/** Whether the text is a host name in lower case. An address is not. */
export function isHostName(text: string): boolean {
  return text.length <= MAX_NAME_LENGTH && NAME.test(text);
}
