// An agent that asks before it acts, sleeps while it waits, and acts once.
import { serve } from 'torpor/agent';

// A real one would call a shop, and pass the key on.
const placeOrder = (idempotencyKey) => idempotencyKey;

await serve(async (message) => {
  await message.publish(`May I order ${message.text()}?`);
  const { data } = await message.wait(`approve/${message.text()}`, { timeout: '7d' });
  if (data !== true) return `Not ordered: ${message.text()}`;
  return `Ordered ${message.text()}, as ${await message.effect('order', placeOrder)}`;
});
