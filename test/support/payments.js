/** A payment service that charges for every POST, even under a key that it has seen. So only Torpor keeps it to one. */
export class Payments {
  /** The key of each. */
  charges = [];
  #trap;

  /** The next request to charge is never answered. Settles when it has come. */
  stallNext({ charges = true } = {}) {
    return new Promise((reached) => (this.#trap = { charges, reached }));
  }

  handle = (request, response) => {
    const key = request.url.replace('/charges/', '');
    const trap = request.method === 'POST' ? this.#trap : undefined;
    if (request.method === 'POST' && trap?.charges !== false) this.charges.push(key);
    if (trap) {
      this.#trap = undefined;
      return trap.reached(response);
    }
    const number = this.charges.indexOf(key) + 1;
    response.end(JSON.stringify(number === 0 ? null : { number }));
  };
}
