export { takeRestoreSlot as takeSlot } from './restore-slots.js'; // SHIM
