export { decodeText } from './parse.js'; // SHIM
