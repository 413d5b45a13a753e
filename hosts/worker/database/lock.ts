import Database from 'better-sqlite3';
import { hasCode, TorporError } from '../../../schemas/errors.js';

/** Node has no file locks, and SQLite does. The kernel frees this one however the process ends. */
export function lockFile(file: string, whenTaken: string): () => void {
  const database = new Database(file, { timeout: 0 });
  try {
    database.pragma('journal_mode = MEMORY');
    database.exec('BEGIN EXCLUSIVE');
  } catch (error) {
    database.close();
    throw hasCode(error, 'SQLITE_BUSY') ? new TorporError('conflict', whenTaken) : error;
  }
  return () => database.close();
}
