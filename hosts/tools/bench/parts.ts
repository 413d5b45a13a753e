export { BENCHMARKS as PARTS } from './measures.js'; // SHIM
export type { BenchmarkName as Part } from './measures.js'; // SHIM
