export { withBusAndStore } from './with-bus-and-store.js'; // SHIM
export type { BusAndStoreOptions as Whereabouts } from './with-bus-and-store.js'; // SHIM
