export { StreamBudget as Share } from './budget.js'; // SHIM
