// Parses the value of --store, which is a folder or an `s3://` address.
import { resolve } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';

export interface S3Address {
  location: string;
  bucket: string;
  /** The prefix of every key: empty, or ending in a slash. */
  prefix: string;
}

/** Gives each store one spelling: an absolute path, or an `s3://` address with no stray slashes. */
export function normalizeLocation(location: string): string {
  return parseS3(location)?.location ?? resolve(location);
}

/** Returns undefined if the location is a folder. */
export function parseS3(location: string): S3Address | undefined {
  if (!/^[a-z0-9]+:\/\//i.test(location)) return undefined;
  const [, bucket, path = ''] = /^s3:\/\/([\w.-]+)(\/[^?#]*)?$/i.exec(location) ?? [];
  const names = path.split('/').filter((name) => name !== '');
  if (bucket === undefined || names.some((name) => name === '.' || name === '..')) {
    // The message does not quote the location, which may contain a password.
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
