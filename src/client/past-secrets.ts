import type { Torpor } from './client.js';
import { GATEWAY_RECORDS } from './gateway-records.js';

// OLD-API
export function pastSecrets(client: Torpor, vm: string, snapshot: string): Promise<string[]> {
  return client[GATEWAY_RECORDS].pastSecrets(vm, snapshot);
}
