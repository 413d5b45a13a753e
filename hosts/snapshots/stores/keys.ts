// Reads a store's encryption keys from the file that --store-key names.
import { hkdfSync } from 'node:crypto';
import { readSettingsFile } from '../../../schemas/config/settings-file.js';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import { decodeText } from '../../../schemas/parsing/parse.js';
import { KEY_ID_BYTES, type StoreKey } from '../format/envelope.js';

const KEY_BYTES = 32;
const REMEDY = 'Make a key with "openssl rand -hex 32", and give each key a line of its own.';

/** The file has one key a line, in hexadecimal or base64, or else is exactly 32 random bytes. */
export async function readKeys(file: string): Promise<StoreKey[]> {
  const bytes = await readSettingsFile(file, (error) => {
    const message = `The key file ${file} cannot be read (${messageOf(error)}). Check --store-key.`;
    throw new TorporError('invalid_request', message, { cause: error });
  });
  // Printable text of this length would be a password or half a hexadecimal key, so it is not taken as raw bytes.
  if (bytes.length === KEY_BYTES && /[^\s!-~]/.test(bytes.toString('latin1'))) return [keyOf(bytes)];
  const keys = decodeText(bytes, `The key file ${file}`)
    .split('\n')
    .flatMap((line, index) => {
      const text = line.replace(/#.*/, '').trim();
      if (text === '') return [];
      if (/^[0-9a-f]{64}$/i.test(text)) return [keyOf(Buffer.from(text, 'hex'))];
      if (/^[\w+/-]{43}=?$/.test(text)) return [keyOf(Buffer.from(text, 'base64'))];
      const fault = `Line ${index + 1} of the key file ${file} is not ${KEY_BYTES} bytes in hexadecimal or base64.`;
      throw new TorporError('invalid_request', `${fault} ${REMEDY}`);
    });
  if (keys.length === 0)
    throw new TorporError('invalid_request', `The key file ${file} has no key. ${REMEDY}`);
  return keys;
}

function keyOf(secret: Buffer): StoreKey {
  const id = Buffer.from(hkdfSync('sha256', secret, '', 'torpor key id', KEY_ID_BYTES)).toString('hex');
  return { id, secret };
}
