import type { TemplateEntry } from '../../schemas/records.js';
import { Template } from '../../schemas/views.js';
import type { Bus } from './bus.js';
import { templateTable } from './table.js';

/** Gives the entry the next number. Builds of one name that end together each get their own. */
export async function addVersion(
  bus: Bus,
  name: string,
  entry: Omit<TemplateEntry, 'version'>,
): Promise<Template> {
  const templates = templateTable(bus);
  for (;;) {
    const record = await templates.get(name);
    const earlier = record?.value.versions ?? [];
    const added = { version: (earlier.at(-1)?.version ?? 0) + 1, ...entry };
    const written = await templates.put(
      name,
      { ...record?.value, format: 1, name, versions: [...earlier, added] },
      record?.revision ?? 0,
    );
    if (written !== undefined) return Template.parse({ name, ...added });
  }
}
