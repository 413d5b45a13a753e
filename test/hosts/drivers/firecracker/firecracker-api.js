// Checks requests against Firecracker's own description of its API.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Ajv } from 'ajv';
import { parse } from 'yaml';

/** Undefined unless FIRECRACKER_API names the file. It is not part of this repository. */
export const api = process.env.FIRECRACKER_API
  ? parse(readFileSync(process.env.FIRECRACKER_API, 'utf8'))
  : undefined;

// Firecracker refuses a field that it does not know, which its description leaves unsaid.
for (const definition of Object.values(api?.definitions ?? {}))
  if (definition.properties) definition.additionalProperties = false;
const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false });

export function assertConforms({ method, path, headers, body }) {
  const what = `${method} ${path}`;
  const pattern = Object.keys(api.paths).find((each) =>
    new RegExp(`^${each.replace(/\{\w+\}/, '\\w+')}$`).test(path),
  );
  const operation = api.paths[pattern]?.[method.toLowerCase()];
  assert.ok(operation, `${what} is in the API`);
  const parameters = operation.parameters ?? [];
  const schema = parameters.find((parameter) => parameter.in === 'body')?.schema;
  assert.equal(body !== undefined, schema !== undefined, `${what} has a body if it takes one`);
  assert.equal(headers['transfer-encoding'], undefined, `${what} is not chunked`);
  if (!schema) return;
  assert.ok(ajv.validate({ ...schema, definitions: api.definitions }, body), `${what}: ${ajv.errorsText()}`);
  const id = parameters.find((parameter) => parameter.in === 'path')?.name;
  if (id) assert.equal(body[id], path.split('/').at(-1), `${what} has the id of its body`);
}
