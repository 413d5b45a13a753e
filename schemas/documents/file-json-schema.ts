// Makes the JSON Schema with which editors check a YAML settings file. It is wider than the zod schema, because an
// editor's parser reads `007` as a number and an empty field as null.
import { z } from 'zod';
import { otherForms } from '../config/file-fields.js';

type JsonSchema = z.core.JSONSchema.BaseSchema;

export function fileJsonSchema(schema: z.ZodType): JsonSchema {
  return z.toJSONSchema(schema, { io: 'input', override: (node) => widen(node.zodSchema, node.jsonSchema) });
}

function widen(zodSchema: z.core.$ZodType, json: JsonSchema): void {
  const { short, limits } = otherForms.get(zodSchema) ?? {};
  if (json.type === 'string' && !json.enum) Object.assign(json, { type: ['string', 'number', 'boolean'] });
  // In a map such as `env`, an empty value is empty text.
  if (zodSchema instanceof z.ZodRecord && z.safeParse(zodSchema.valueType, '').success)
    json.additionalProperties = orNull(json.additionalProperties);
  if (limits) {
    const properties = (json.properties ??= {});
    for (const [name, field] of Object.entries(properties))
      if (!limits.includes(name) && !json.required?.includes(name)) properties[name] = orNull(field);
  }
  if (short) {
    const anyOf = [{ ...json }, fileJsonSchema(short)];
    delete anyOf[1]?.$schema;
    for (const key of Object.keys(json)) Reflect.deleteProperty(json, key);
    json.anyOf = anyOf;
  }
}

function orNull(json: JsonSchema | boolean | undefined): JsonSchema {
  const { description, ...rest } = json instanceof Object ? json : { description: undefined };
  return { ...(description && { description }), anyOf: [rest, { type: 'null' }] };
}
