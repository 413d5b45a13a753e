export type { SingleRecord } from '../../stored.js'; // SHIM
