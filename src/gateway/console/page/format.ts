const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

export function formatDuration(ms: number): string {
  const floor = Math.floor;
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  if (ms < MINUTE) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < HOUR) return `${floor(ms / MINUTE)} min ${floor((ms % MINUTE) / 1000)} s`;
  if (ms < DAY) return `${floor(ms / HOUR)} h ${floor((ms % HOUR) / MINUTE)} min`;
  return `${floor(ms / DAY)} d ${floor((ms % DAY) / HOUR)} h`;
}

const CLOCK = { hour: '2-digit', minute: '2-digit', hourCycle: 'h23' } as const;
const TODAY = new Intl.DateTimeFormat(undefined, { ...CLOCK, second: '2-digit' });
const EARLIER = new Intl.DateTimeFormat(undefined, { ...CLOCK, month: 'short', day: 'numeric' });

export function formatTime(ms: number): string {
  return (new Date(ms).toDateString() === new Date().toDateString() ? TODAY : EARLIER).format(ms);
}

export function formatMib(mib: number): string {
  return mib < 1024 ? `${mib} MiB` : `${(mib / 1024).toFixed(1)} GiB`;
}

/** The median of the durations that are known. */
export function median(durations: (number | null)[]): number | undefined {
  const known = durations.filter((ms) => ms !== null).sort((one, other) => one - other);
  const lower = known[(known.length - 1) >> 1];
  const upper = known[known.length >> 1];
  return lower === undefined || upper === undefined ? undefined : (lower + upper) / 2;
}
