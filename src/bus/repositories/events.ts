// OLD-API
import type { Bus } from '../bus.js';

export { decodeEvent } from './events/events.js'; // SHIM
export type { StoredEvent } from './events/events.js'; // SHIM
export const publishEvent = (bus: Bus, ...args: Parameters<Bus['events']['publish']>): Promise<void> =>
  bus.events.publish(...args);
export const readEvents = (
  bus: Bus,
  ...args: Parameters<Bus['events']['read']>
): ReturnType<Bus['events']['read']> => bus.events.read(...args);
