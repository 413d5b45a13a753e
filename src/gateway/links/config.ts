// Works out where the gateway serves links, from its file.
import { type LinkSettings, readDomain, type UserRoute } from '../../../schemas/config/links.js';

export interface LinksConfig {
  hostname: string;
  scheme: string;
  /** Undefined for the port that the gateway listens on. */
  port: number | undefined;
  /** By their names in lower case. */
  routes: Record<string, UserRoute>;
}

/** Gives undefined if the gateway serves no links. `invalid` makes the error for a place in the file. */
export function linksConfigOf(
  { domain, routes }: LinkSettings,
  hasTls: boolean,
  invalid: (place: string, what: string) => Error,
): LinksConfig | undefined {
  const found = domain === undefined ? undefined : readDomain(domain);
  if (!found && Object.keys(routes).length === 0) return undefined;
  if (!found) throw invalid('links.domain', 'each route gets a host name under it, so give one');
  const { hostname, port, scheme = hasTls ? 'https' : 'http' } = found;
  if (!found.scheme && !hasTls && !/(^|\.)localhost$/.test(hostname))
    throw invalid(
      'links.domain',
      `links need HTTPS to keep their tokens secret. Give the gateway "tls", or write https://${hostname} if a proxy in front of it has the certificate`,
    );
  const byLabel = new Map<string, UserRoute>();
  for (const [name, route] of Object.entries(routes)) {
    if (byLabel.has(name.toLowerCase()))
      throw invalid(`links.routes.${name}`, 'another route has this host name');
    byLabel.set(name.toLowerCase(), route);
  }
  return { hostname, scheme, port, routes: Object.fromEntries(byLabel) };
}
