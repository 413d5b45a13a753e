export { PRIVATE_RANGES } from './network.js'; // SHIM
