// Runs a command for each message. It is `torpor-each` under `torpor try`; a guest uses hosts/guest/init/tools/each.c.
import { execa } from 'execa';
import { serve } from './serve.js';

const [program = '', ...args] = process.argv.slice(2);
const HEADER_BY_VARIABLE = {
  TORPOR_ID: 'torpor-id',
  TORPOR_ORIGINAL_ID: 'torpor-original-id',
  TORPOR_ATTEMPT: 'torpor-attempt',
  TORPOR_REPLAY: 'torpor-replay',
  TORPOR_TIMER: 'torpor-timer',
  TORPOR_CONTENT_TYPE: 'content-type',
  TORPOR_WEBHOOK_TYPE: 'torpor-webhook-type',
  TRACEPARENT: 'traceparent',
};

await serve(async ({ data, headers, signal }) => {
  const env = Object.fromEntries(
    Object.entries(HEADER_BY_VARIABLE).map(([name, header]) => [name, headers[header]]),
  );
  const options = { encoding: 'buffer', stderr: 'inherit', stripFinalNewline: false } as const;
  return (await execa(program, args, { ...options, input: data, env, cancelSignal: signal })).stdout;
});
