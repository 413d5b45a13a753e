// Writes schemas/json/ from the zod contract. A test fails when the two differ.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { asyncApi } from '#dist/schemas/documents/asyncapi.js';
import { jsonSchemas } from '#dist/schemas/documents/json-schemas.js';

const folder = new URL('../schemas/json/', import.meta.url);
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder);
for (const [name, schema] of [...jsonSchemas(), ['asyncapi.json', asyncApi()]])
  writeFileSync(new URL(name, folder), `${JSON.stringify(schema, undefined, 2)}\n`);
