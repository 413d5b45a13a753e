import { TorporError } from '../../../../schemas/errors.js';
import { LIMITS } from '../../../../schemas/limits.js';
import type { TemplateEntry, TemplateRecord } from '../../../../schemas/records/template.js';
import { Template } from '../../../../schemas/values/views.js';
import { Table } from '../../storage/table.js';
import { encodeJson } from '../../stored.js';

/** The limit for a record. It leaves a quarter of a message as room to mark every version as deleted. */
const RECORD_BYTES = (LIMITS.messageBytes * 3) / 4;
/** A deleted version is kept for a day, well over the hour for which garbage collection must still see it. */
const DELETED_KEPT_MS = 86_400_000;

/** One record for each template's name, which lists all its versions. */
export class Templates extends Table<TemplateRecord> {
  /** Gives the entry the next version number. Builds of one name that end together each get their own. */
  async addVersion(name: string, entry: Omit<TemplateEntry, 'version'>): Promise<Template> {
    for (;;) {
      const record = await this.get(name);
      const earlier = record?.value.versions ?? [];
      const added = { version: (earlier.at(-1)?.version ?? 0) + 1, ...entry };
      const value = shrinkToFit({ ...record?.value, format: 1, name, versions: [...earlier, added] });
      if ((await this.put(name, value, record?.revision ?? 0)) !== undefined)
        return Template.parse({ name, ...added });
    }
  }
}

/** Makes room by forgetting versions that were deleted long ago, and throws `too_large` if that is not enough. */
function shrinkToFit(record: TemplateRecord): TemplateRecord {
  if (encodeJson(record).length <= RECORD_BYTES) return record;
  const versions = record.versions.filter(
    ({ deletedBy }) => !deletedBy || deletedBy.timeUs / 1000 > Date.now() - DELETED_KEPT_MS,
  );
  const shrunk = { ...record, versions };
  const bytes = encodeJson(shrunk).length;
  if (bytes <= RECORD_BYTES) return shrunk;
  throw new TorporError(
    'too_large',
    `With this one, the versions of ${record.name} would have ${bytes} bytes of options, and the limit is ${RECORD_BYTES}. Delete old versions with "torpor template rm ${record.name}@N", or move large scripts into "files".`,
  );
}
