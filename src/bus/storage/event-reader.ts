export type { StreamSpan } from '../repositories/events/event-reader.js'; // SHIM
export { countFrom, readStream } from '../repositories/events/event-reader.js'; // SHIM
