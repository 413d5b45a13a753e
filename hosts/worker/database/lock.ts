import Database from 'better-sqlite3';
import { hasCode, TorporError } from '../../../schemas/errors.js';

/**
 * Locks a file through SQLite, since Node has no file locks. Returns the function that unlocks it. The kernel frees
 * the lock however the process ends.
 */
export function lockFile(file: string, conflictMessage: string): () => void {
  const database = new Database(file, { timeout: 0 });
  try {
    database.pragma('journal_mode = MEMORY');
    database.exec('BEGIN EXCLUSIVE');
  } catch (error) {
    database.close();
    throw hasCode(error, 'SQLITE_BUSY') ? new TorporError('conflict', conflictMessage) : error;
  }
  return () => database.close();
}
