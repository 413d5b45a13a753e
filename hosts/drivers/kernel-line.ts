/** The part of the guest kernel's command line that both drivers share. */
export const KERNEL_LINE = [
  'console=ttyS0 quiet panic=-1',
  // The kernel must not write to memory without cause, as each written page is stored with the sleeping VM. A freed
  // page is zeroed, and pages of zeros are not stored.
  'transparent_hugepage=never init_on_free=1 init_on_alloc=0 nowatchdog',
  'no_timer_check cryptomgr.notests',
];
