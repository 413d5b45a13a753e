import assert from 'node:assert/strict';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { MAIN } from '../support/cli.js';

/** `torpor mcp`, through the SDK's own client. */
export async function mcpFor(t, env, ...flags) {
  const client = new Client({ name: 'test', version: '1' });
  await client.connect(
    new StdioClientTransport({ command: process.execPath, args: [MAIN, 'mcp', ...flags], env }),
  );
  t.after(() => client.close());
  const call = (name, input, options) =>
    client.callTool({ name, arguments: input }, undefined, { timeout: 120_000, ...options });
  return {
    client,
    use: async (name, input = {}, options = {}) => {
      const { isError, content, structuredContent } = await call(name, input, options);
      assert.ok(!isError, content[0].text);
      assert.deepEqual(JSON.parse(content[0].text), structuredContent);
      return structuredContent;
    },
    refused: async (name, input, pattern) => {
      const { isError, content } = await call(name, input);
      assert.equal(isError, true, name);
      assert.match(content[0].text, pattern);
    },
  };
}
