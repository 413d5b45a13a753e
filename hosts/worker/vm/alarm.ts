export { Doorbell as Alarm } from './doorbell.js'; // SHIM
