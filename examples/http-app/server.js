// An ordinary Express app, with no Torpor library. Its count is in memory, and lasts while the VM sleeps.
import express from 'express';

const app = express();
let count = 0;

app.get('/', (request, response) => {
  response.json({ count });
});

// Torpor posts each message here, and the response is the answer.
app.post('/messages', express.text({ type: () => true }), (request, response) => {
  count++;
  response.json({ count, text: request.body ?? '' });
});

app.listen(8000);
