import { namesOf, opensDns, rangeOf } from '../../../schemas/values/network.js';
import { type Firewall, type Rule, rulesForNamesOf, rulesOf } from '../firewall/rules.js';
import type { AddressRule, ProxySettings } from './control.js';

export type BoundSecrets = Pick<ProxySettings, 'secrets' | 'keep'>;

export const NO_BOUND_SECRETS: BoundSecrets = { secrets: [], keep: [] };

export function proxySettingsOf(firewall: Firewall, bound: BoundSecrets): ProxySettings {
  return {
    names: namesOf(firewall.entries),
    hasDns: opensDns(firewall.entries),
    rules: rulesOf(firewall).map(toAddressRule),
    rulesForNames: rulesForNamesOf(firewall).map(toAddressRule),
    ...bound,
  };
}

function toAddressRule({ range = '0.0.0.0/0', service, isOpen }: Rule): AddressRule {
  return { ...rangeOf(range), port: service?.[1], isOpen };
}
