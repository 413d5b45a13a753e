export { assertOptionsFit } from '../../../../src/lifecycle/admission/option-limits.js'; // SHIM
