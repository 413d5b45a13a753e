import { resolve } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import type { S3Place } from './s3-store.js';

/** One spelling for each store: an absolute path, or an `s3://` address with no stray slashes. */
export function normalizeLocation(location: string): string {
  return parseS3(location)?.location ?? resolve(location);
}

/** Undefined for a folder. */
export function parseS3(location: string): S3Place | undefined {
  if (!/^[a-z0-9]+:\/\//i.test(location)) return undefined;
  const [, bucket, path = ''] = /^s3:\/\/([\w.-]+)(\/[^?#]*)?$/i.exec(location) ?? [];
  const names = path.split('/').filter((name) => name !== '');
  if (bucket === undefined || names.some((name) => name === '.' || name === '..')) {
    // The text is not repeated, as it may have a password in it.
    throw new TorporError(
      'invalid_request',
      'The store must be a folder or s3://BUCKET[/PREFIX]. Put a server in AWS_ENDPOINT_URL, and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.',
    );
  }
  return {
    location: `s3://${[bucket, ...names].join('/')}`,
    bucket,
    prefix: names.map((name) => `${name}/`).join(''),
  };
}
