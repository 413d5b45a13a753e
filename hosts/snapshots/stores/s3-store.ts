import { createHash } from 'node:crypto';
import { S3, S3ServiceException } from '@aws-sdk/client-s3';
import pTimeout from 'p-timeout';
import { z } from 'zod';
import { messageOf, TorporError } from '../../../schemas/errors.js';
import type { S3Address } from './location.js';
import type { Store, StoredObject } from './store.js';

/** The limit for a whole call, including its credentials, retries and body. No object is much over 2 MiB. */
const CALL_LIMIT_MS = 30_000;
const CONNECT_LIMIT_MS = 5000;
const ATTEMPTS = 3;

const Page = z.object({
  Contents: z.array(z.object({ Key: z.string(), Size: z.number(), LastModified: z.date() })).default([]),
  NextContinuationToken: z.string().optional(),
});

/** A store in a bucket of Amazon S3 or a compatible server. The AWS_* environment variables configure it. */
export class S3Store implements Store {
  readonly location: string;
  readonly encryptionKeyIds = [];
  readonly transfersAtOnce = 8;
  readonly #client: S3;

  constructor(
    private readonly address: S3Address,
    private readonly limitMs = CALL_LIMIT_MS,
  ) {
    this.location = address.location;
    // The AWS client is pinned to a release that runs on Node 20. Its warning about that Node version would break a
    // JSON log, so the warning is turned off for the whole process.
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
    const { AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, AWS_REGION, AWS_DEFAULT_REGION } = process.env;
    const endpoint = AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL || undefined;
    this.#client = new S3({
      endpoint,
      forcePathStyle: endpoint !== undefined,
      // Most other servers have no regions, but a request cannot be signed without one.
      region: AWS_REGION || AWS_DEFAULT_REGION || (endpoint && 'us-east-1'),
      followRegionRedirects: true,
      maxAttempts: ATTEMPTS,
      requestHandler: { connectionTimeout: CONNECT_LIMIT_MS },
      // Many servers refuse the newer checksums. The signature protects uploads, and our digests protect downloads.
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
    });
  }

  async get(key: string): Promise<Uint8Array | undefined> {
    try {
      return await this.#read(key);
    } catch (error) {
      // Amazon answers 403 for a missing key, unless the policy allows listing the whole bucket.
      if (!(error instanceof TorporError && hasStatus(error.cause, 403))) throw error;
      // A listed key is read again, as another host may have written the same chunk since the first read.
      return (await this.#isListed(key)) ? this.#read(key) : undefined;
    }
  }

  async has(key: string): Promise<boolean> {
    const found = await this.#withTimeout((abortSignal) =>
      this.#client.headObject(this.#object(key), { abortSignal }).catch((error: unknown) => {
        if (!hasStatus(error, 403, 404)) throw error;
      }),
    );
    // The answer to a HEAD has no body to say whether the key, the bucket or a permission is missing.
    return found !== undefined || this.#isListed(key);
  }

  async put(key: string, data: Uint8Array): Promise<void> {
    // Object Lock demands a checksum, and MD5 is the one that every server supports.
    const ContentMD5 = this.#isDirectoryBucket ? undefined : createHash('md5').update(data).digest('base64');
    const request = { ...this.#object(key), Body: data, ContentMD5 };
    await this.#withTimeout((abortSignal) => this.#client.putObject(request, { abortSignal }));
  }

  async copy(from: string, to: string): Promise<boolean> {
    const source = this.#object(from);
    const CopySource = `${source.Bucket}/${source.Key}`.split('/').map(encodeURIComponent).join('/');
    const request = { ...this.#object(to), CopySource, MetadataDirective: 'REPLACE' } as const;
    try {
      await this.#withTimeout((abortSignal) => this.#client.copyObject(request, { abortSignal }));
      return true;
    } catch (error) {
      // Servers report a missing source in different ways.
      if (await this.has(from)) throw error;
      return false;
    }
  }

  async delete(key: string): Promise<void> {
    const request = this.#object(key);
    await this.#withTimeout((abortSignal) =>
      this.#client.deleteObject(request, { abortSignal }).catch(ignoreNoKey),
    );
  }

  list(folder: string): AsyncGenerator<StoredObject> {
    return this.#listFrom(`${folder}/`);
  }

  #read(key: string): Promise<Uint8Array | undefined> {
    return this.#withTimeout(async (abortSignal) => {
      const found = await this.#client.getObject(this.#object(key), { abortSignal }).catch(ignoreNoKey);
      if (!found) return undefined;
      const data = await found.Body?.transformToByteArray();
      if (!data || data.length !== (found.ContentLength ?? data.length))
        throw new Error('its answer was cut short');
      return data;
    });
  }

  /** Unlike HeadBucket, listing is allowed by a policy that covers only one prefix. */
  async #isListed(key: string): Promise<boolean> {
    const start = this.#isDirectoryBucket ? key.slice(0, key.lastIndexOf('/') + 1) : key;
    for await (const found of this.#listFrom(start)) if (found.key === key) return true;
    return false;
  }

  /** S3 Express takes no MD5, and lists only whole folders. */
  get #isDirectoryBucket(): boolean {
    return this.address.bucket.endsWith('--x-s3');
  }

  async *#listFrom(start: string): AsyncGenerator<StoredObject> {
    const { bucket, prefix } = this.address;
    let token: string | undefined;
    do {
      const request = { Bucket: bucket, Prefix: prefix + start, ContinuationToken: token };
      const page = await this.#withTimeout(async (abortSignal) =>
        Page.parse(await this.#client.listObjectsV2(request, { abortSignal })),
      );
      for (const { Key, Size, LastModified } of page.Contents.filter(({ Key }) => !Key.endsWith('/')))
        yield { key: Key.slice(prefix.length), bytes: Size, writtenMs: LastModified.getTime() };
      token = page.NextContinuationToken;
    } while (token);
  }

  #object(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.address.bucket, Key: this.address.prefix + key };
  }

  /** Runs `work` under the time limit, and turns every failure into `store_unavailable`. */
  async #withTimeout<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const controller = new AbortController();
    const fallback = (): never => {
      controller.abort();
      throw new Error(`no answer in ${this.limitMs / 1000} s`);
    };
    try {
      return await pTimeout(work(controller.signal), { milliseconds: this.limitMs, fallback });
    } catch (error) {
      const name = error instanceof Error && error.name !== 'Error' ? `${error.name}: ` : '';
      const remedy = hasStatus(error, 403)
        ? `Check the credentials in AWS_*. They need s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket for ${this.address.bucket}/${this.address.prefix}*.`
        : 'Check that the server is up, that the bucket exists, and the endpoint, region and credentials in AWS_*.';
      const message = `The snapshot store ${this.location} cannot be used (${name}${messageOf(error)}). ${remedy}`;
      throw new TorporError('store_unavailable', message, { cause: error });
    }
  }
}

function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof S3ServiceException && statuses.includes(error.$metadata.httpStatusCode ?? 0);
}

function ignoreNoKey(error: unknown): undefined {
  if (!(error instanceof Error && error.name === 'NoSuchKey')) throw error;
}
