/** The places between two effects that a crash can separate. The tests stop the worker at each. */
export const STEPS = [
  'intake:appended',
  'claim:recorded',
  'create:recorded',
  'restore:starting',
  'restore:loaded',
  'restore:announced',
  'restore:recorded',
  'restore:thawed',
  'message:replied',
  'capture:starting',
  'capture:frozen',
  'capture:saved',
  'capture:sealed',
  'evict:recorded',
  'evict:killed',
  'upload:done',
  'snapshot:stored',
  'snapshot:named',
  'release:decided',
  'release:recorded',
  'delete:killed',
  'effect:claimed',
  'timer:fired',
  'wait:recorded',
  'cancel:replied',
  'upgrade:prepared',
  'build:stored',
] as const;

export type StepLabel = (typeof STEPS)[number];
export type OnStep = (label: StepLabel, vm: string) => Promise<void> | void;
