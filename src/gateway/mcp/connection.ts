import { connect, type Torpor } from '../../client/index.js';

export interface BusAddress {
  /** The URL that the user named, if any. */
  url: string | undefined;
  /** Finds the URL that the bus has now. */
  findUrl: () => Promise<string>;
}

/**
 * An MCP client keeps its server for days, during which `torpor up` starts, stops, and may get another address.
 * So this connects to the bus only when a tool is called, and a failure to connect is that tool's error, which the model sees.
 */
export class Connection {
  #client: Torpor | undefined;
  #clientUrl: string | undefined;
  #connecting: Promise<Torpor> | undefined;

  /** `whenUnused` waits for the calls that may be using the present client. */
  constructor(
    private readonly address: BusAddress,
    private readonly whenUnused: () => Promise<void>,
  ) {}

  async client(): Promise<Torpor> {
    // `isConnected` stays true for a moment after the bus has gone, so the address is compared too.
    const url = await this.address.findUrl();
    if (url === this.#clientUrl && this.#client?.isConnected) return this.#client;
    return (this.#connecting ??= this.#replaceClient(url).finally(() => (this.#connecting = undefined)));
  }

  async close(): Promise<void> {
    await this.#client?.close();
  }

  async #replaceClient(url: string): Promise<Torpor> {
    const earlier = this.#client;
    this.#client = await connect({ url: this.address.url });
    this.#clientUrl = url;
    // The earlier client stays open for its calls, which go on if it reconnects to the same address.
    void this.whenUnused().then(() => earlier?.close());
    return this.#client;
  }
}
