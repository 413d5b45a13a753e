// Writes schemas/json/ from the zod contract, and the Python client's generated files from that. Tests fail when
// any of them is stale.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { asyncApi } from '#dist/schemas/documents/asyncapi.js';
import { jsonSchemas } from '#dist/schemas/documents/json-schemas.js';
import { runPython } from './python.js';

const folder = new URL('../schemas/json/', import.meta.url);
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder);
for (const [name, schema] of [...jsonSchemas(), ['asyncapi.json', asyncApi()]])
  writeFileSync(new URL(name, folder), `${JSON.stringify(schema, undefined, 2)}\n`);

await runPython(['clients/python/tools/generate.py'], { stdio: 'inherit' });
