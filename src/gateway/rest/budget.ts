export { Budget } from '../http/budget.js'; // SHIM
