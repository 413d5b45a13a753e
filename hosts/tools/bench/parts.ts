/** Apart from their code, so that the command line's help loads no native module. */
export const PARTS = {
  wake: 'wakes against the floor and a cold boot',
  burst: 'ten wakes at once',
  aging: 'wakes after many cycles and with much memory dirtied',
  awake: 'messages to an awake VM',
  pause: 'the pause for a snapshot',
  snapshot: 'how soon a snapshot can be forked',
  footprint: 'what one more agent stores, and the memory of one more fork',
} as const;

export type Part = keyof typeof PARTS;
