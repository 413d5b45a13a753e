// A planner that splits a job, gives each task to a worker in a VM of its own, and sleeps until all have answered.
// The workers come from the same template. A VM of it needs the secret "model-key", and MODEL_URL and MODEL in its env.
import { secret, serve } from 'torpor/agent';

async function complete(instructions, content) {
  const messages = [
    { role: 'system', content: instructions },
    { role: 'user', content },
  ];
  const response = await fetch(`${process.env.MODEL_URL}/chat/completions`, {
    method: 'POST',
    headers: { authorization: `Bearer ${secret('model-key')}`, 'content-type': 'application/json' },
    body: JSON.stringify({ model: process.env.MODEL, messages }),
  });
  if (!response.ok) throw new Error(`The model answered ${response.status}.`);
  return (await response.json()).choices[0].message.content;
}

/** The model is called in an effect, so that a retry gets the same plan, and so finds the same workers. */
const completeOnce = (message, name, ...prompt) =>
  message.effect(name, () => complete(...prompt), { reconcile: () => ({ done: false }) });

async function plan(message) {
  const list = await completeOnce(
    message,
    'plan',
    'Split this job into tasks, one on each line.',
    message.text(),
  );
  const tasks = list.split('\n').filter(Boolean).slice(0, 8);
  // The ttl removes the workers even if this message fails for good.
  const workers = await Promise.all(tasks.map(() => message.spawn({ name: 'worker', ttl: '1h' })));
  const posts = await Promise.all(tasks.map((task, index) => message.post(workers[index], task)));
  const results = await message.settledAnswers(posts, { timeout: '30m' }); // The planner's VM sleeps here.
  await Promise.all(workers.map((worker) => message.deleteChild(worker)));
  const report = results.map(
    ({ value, reason }, index) => `${tasks[index]}: ${value?.text() ?? `failed (${reason.code})`}`,
  );
  return completeOnce(message, 'summary', 'Sum up these results.', report.join('\n'));
}

await serve((message) =>
  message.sender.type === 'vm' ? complete('Do this task.', message.text()) : plan(message),
);
