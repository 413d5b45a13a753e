export { commandOf } from './flags/parsers.js'; // SHIM
