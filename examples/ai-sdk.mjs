// A VM as a tool of the Vercel AI SDK. It sleeps between tasks, and keeps its files and processes.
//   AI_GATEWAY_API_KEY=… node examples/ai-sdk.mjs PROVIDER/MODEL 'Count the primes below a million.'
import console from 'node:console';
import process from 'node:process';
import { fileURLToPath } from 'node:url';
import { generateText, stepCountIs, tool } from 'ai';
import { connect } from 'torpor';
import { z } from 'zod';

const SHOWN_CHARACTERS = 8000;

export function shellIn(torpor, vm) {
  return tool({
    description: 'Run a shell command in your own Linux machine, which has node, python3, git and curl.',
    inputSchema: z.object({ command: z.string() }),
    async execute({ command }, { abortSignal: signal }) {
      const { exitCode, stdout, stderr } = await torpor.exec(vm, ['sh', '-c', command], {
        timeout: '2m',
        signal,
      });
      return { exitCode, stdout: stdout.slice(-SHOWN_CHARACTERS), stderr: stderr.slice(-SHOWN_CHARACTERS) };
    },
  });
}

export async function solve(torpor, model, prompt) {
  // The same request again succeeds, so a later task finds what this one left.
  await torpor.create('assistant', { keepalive: '30s' });
  const tools = { shell: shellIn(torpor, 'assistant') };
  return (await generateText({ model, prompt, tools, stopWhen: stepCountIs(10) })).text;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [model, prompt] = process.argv.slice(2);
  if (!prompt) throw new Error('Give a model and a task: node ai-sdk.mjs PROVIDER/MODEL TASK');
  const torpor = await connect();
  try {
    console.log(await solve(torpor, model, prompt));
  } finally {
    await torpor.close();
  }
}
