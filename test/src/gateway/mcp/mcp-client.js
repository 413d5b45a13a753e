import assert from 'node:assert/strict';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { MAIN } from '../../../support/cli.js';

/** `torpor mcp`, through the SDK's own client. */
export function mcpFor(t, env, ...flags) {
  return mcpFrom(t, { command: process.execPath, args: [MAIN, 'mcp', ...flags], env });
}

/** `settings` is one entry of a client's `mcpServers`. */
export async function mcpFrom(t, settings) {
  const client = new Client({ name: 'test', version: '1' });
  await client.connect(new StdioClientTransport(settings));
  t.after(() => client.close());
  const call = (name, input, options) =>
    client.callTool({ name, arguments: input }, undefined, { timeout: 120_000, ...options });
  const use = async (name, input = {}, options = {}) => {
    const { isError, content, structuredContent } = await call(name, input, options);
    assert.ok(!isError, content[0].text);
    assert.deepEqual(JSON.parse(content[0].text), structuredContent);
    return structuredContent;
  };
  return {
    ...{ client, call, use },
    /** Gives the result, also if `answer` is only a handle. */
    follow: async (answer) => {
      for (const deadlineMs = Date.now() + 120_000; answer.running;) {
        assert.ok(Date.now() < deadlineMs, answer.note);
        answer = await use('wait_for_call', { call: answer.call });
      }
      return answer;
    },
    refused: async (name, input, pattern) => {
      const { isError, content } = await call(name, input);
      assert.equal(isError, true, name);
      assert.match(content[0].text, pattern);
    },
  };
}
