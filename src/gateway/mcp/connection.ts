import { connect, type Torpor } from '../../client/index.js';

export interface BusAddress {
  /** The URL that the user named, if any. */
  url: string | undefined;
  /** Finds the URL that the bus has now. */
  findUrl: () => Promise<string>;
}

/**
 * An MCP client keeps its server for days, during which `torpor up` starts, stops, and may get another address.
 * So this connects to the bus when a tool is called, where the model or its user sees why it cannot be reached.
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
    // A client learns only after a moment that its server has gone, so the address is compared too.
    const url = await this.address.findUrl();
    if (url === this.#clientUrl && this.#client?.isConnected) return this.#client;
    return (this.#connecting ??= this.#replace(url).finally(() => (this.#connecting = undefined)));
  }

  async close(): Promise<void> {
    await this.#client?.close();
  }

  async #replace(url: string): Promise<Torpor> {
    const earlier = this.#client;
    this.#client = await connect({ url: this.address.url });
    this.#clientUrl = url;
    // The earlier client stays open for its calls, which go on if it reconnects to the same address.
    void this.whenUnused().then(() => earlier?.close());
    return this.#client;
  }
}
