// OLD-API
import type { Bus } from '../bus.js';

export const addVersion = (bus: Bus, ...args: Parameters<Bus['templates']['addVersion']>): Promise<unknown> =>
  bus.templates.addVersion(...args);
