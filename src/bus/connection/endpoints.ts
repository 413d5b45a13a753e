export { ServerAddresses as Endpoints } from './server-addresses.js'; // SHIM
