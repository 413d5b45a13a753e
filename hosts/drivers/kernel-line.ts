/** What a guest's kernel is told on either driver. */
export const KERNEL_LINE = [
  'console=ttyS0 quiet panic=-1',
  // Nothing may write to memory without cause, as each written page is stored with the sleeping VM.
  // A freed page goes back to zeros, which are not stored.
  'transparent_hugepage=never init_on_free=1 init_on_alloc=0 nowatchdog',
  'no_timer_check cryptomgr.notests',
];
