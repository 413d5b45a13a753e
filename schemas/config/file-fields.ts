// Building blocks for the schemas of users' YAML files. `parseYaml` gives each value as the text that was typed.
import { z } from 'zod';

const EMPTY: unknown[] = ['', '~', 'null', 'Null', 'NULL', null];

/** Tells `fileJsonSchema` the other forms that a schema accepts, which it cannot see through `z.preprocess`. */
export const otherForms = new WeakMap<z.core.$ZodType, { short?: z.ZodType; limits?: PropertyKey[] }>();

export const YesOrNo = z.union([z.boolean(), z.stringbool()], 'use true or false');

export function isEmpty(value: unknown): boolean {
  return EMPTY.includes(value);
}

/**
 * A field with no value counts as left out. The fields in `limits` are refused if empty, because a list of allowed
 * things whose last entry was deleted would then allow everything.
 */
export function withEmptyFields<T extends z.ZodObject>(
  object: T,
  limits: (keyof T['shape'])[] = [],
): z.ZodType<z.output<T>> {
  const schema = z.preprocess((value, context) => {
    if (isEmpty(value)) return {};
    if (!(value instanceof Object) || Array.isArray(value)) return value;
    const fields = new Map<string, unknown>(Object.entries(value));
    for (const name of Object.keys(object.shape).filter((name) => isEmpty(fields.get(name)))) {
      const message = 'is empty; fill it in, or remove it if it should limit nothing';
      if (limits.includes(name)) context.addIssue({ code: 'custom', path: [name], message });
      fields.delete(name);
    }
    return Object.fromEntries(fields);
  }, object);
  otherForms.set(schema, { limits });
  return schema;
}

/** Also takes a value of the form `short`, which `expand` turns into the full form. */
export function withShortForm<T>(
  full: z.ZodType<T>,
  short: z.ZodType,
  expand: (value: unknown) => unknown,
): z.ZodType<T> {
  const schema = z.preprocess(expand, full);
  otherForms.set(schema, { short });
  return schema;
}

/** People write one item where a list is allowed. */
export function listOrOne<Item extends z.ZodType>(list: z.ZodArray<Item>): z.ZodType<z.output<Item>[]> {
  return withShortForm(list, list.element, (value) => [value].flat());
}
