import { z } from 'zod';
import { Effect } from '../values/effects.js';
import { ErrorBody } from '../errors.js';
import { CloudEvent } from '../events/events.js';
import { Host } from '../records/hosts.js';
import { Process } from '../guest/processes.js';
import { ExecOutput, Failure } from '../commands/results.js';
import { Timer } from '../values/timers.js';
import * as views from '../values/views.js';

/** The schemas that both the OpenAPI and the AsyncAPI document name. */
const SHARED = {
  Vm: views.Vm,
  Snapshot: views.Snapshot,
  Template: views.Template,
  TemplateVersion: views.TemplateVersion,
  Generation: views.Generation,
  Fork: views.Fork,
  Letter: views.Letter,
  Link: views.Link,
  NewLink: views.NewLink,
  LogPiece: views.LogPiece,
  Timer,
  Effect,
  Host,
  Process,
  ExecOutput,
  CloudEvent,
  ErrorBody,
  Failure,
};

const pointerTo = (name: string): string => `#/components/schemas/${name}`;

/** The named schemas of an OpenAPI or AsyncAPI document. Each is written once, and referred to. */
export class Components {
  readonly #registry = z.registry<{ id: string }>();

  constructor(more: Record<string, z.ZodType>) {
    for (const [name, schema] of Object.entries({ ...SHARED, ...more })) this.refer(name, schema);
  }

  /** Registers the schema, and returns a reference to it. A schema keeps the first name that it was given. */
  refer(name: string, schema: z.ZodType): { $ref: string } {
    const known = this.#registry.has(schema) ? this.#registry.get(schema)?.id : undefined;
    if (known === undefined) this.#registry.add(schema, { id: name });
    return { $ref: pointerTo(known ?? name) };
  }

  /** Returns each schema's input side as JSON Schema, where an object that is not strict allows the fields of later releases. */
  write(target: 'draft-7' | 'draft-2020-12'): Record<string, unknown> {
    const { schemas } = z.toJSONSchema(this.#registry, { io: 'input', target, uri: pointerTo });
    for (const schema of Object.values(schemas)) {
      delete schema.$id;
      delete schema.$schema;
    }
    return schemas;
  }
}
