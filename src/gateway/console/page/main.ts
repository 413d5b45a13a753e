// The page's entry point. It handles signing in, the address bar and the keyboard.
import { GatewayError, type Session } from './data.js';
import { Detail } from './detail.js';
import { byId, dot, inputById, show } from './dom.js';
import { Fleet } from './fleet.js';

/** The token is kept in this tab's session storage, so that a reload does not ask again. */
const TOKEN_KEY = 'torpor.token';

const errors = new Map<string, string>();
const detail = new Detail();
const fleet = new Fleet((first) => {
  if (chosen !== undefined) return;
  if (first === undefined) detail.showMessage('Choose a VM, or create one with "torpor vm create NAME".');
  else choose(first);
});
let session: Session | undefined;
let chosen: string | undefined;

/** Signs in and chooses a VM from `#token=…&vm=…`. The token is removed from the address bar and the history entry. */
function readAddress(): void {
  // A token in base64 has "+", which a query would read as a space.
  const fields = new URLSearchParams(location.hash.slice(1).replaceAll('+', '%2B'));
  const linkToken = fields.get('token');
  fields.delete('token');
  if (linkToken !== null)
    history.replaceState(null, '', location.pathname + (fields.size > 0 ? `#${fields.toString()}` : ''));
  const token = linkToken ?? session?.token ?? sessionStorage.getItem(TOKEN_KEY);
  if (!token) signOut('');
  else if (token !== session?.token) signIn(token);
  choose(fields.get('vm') || undefined);
}

function choose(vm: string | undefined): void {
  chosen = vm;
  document.title = vm === undefined ? 'Torpor' : `${vm} · Torpor`;
  fleet.choose(vm);
  if (session && vm !== undefined) detail.start(session, vm);
  else detail.stop();
}

function signIn(token: string): void {
  // An HTTP header cannot hold other characters.
  if (/[^!-~]/.test(token)) return signOut('A token has only ASCII characters, and no space.');
  fleet.stop();
  session = { token, report };
  sessionStorage.setItem(TOKEN_KEY, token);
  showSignedIn(true);
  fleet.start(session);
}

function signOut(reason: string): void {
  session = undefined;
  sessionStorage.removeItem(TOKEN_KEY);
  fleet.stop();
  detail.stop();
  errors.clear();
  show('status');
  show('refusal', reason);
  showSignedIn(false);
  byId('token').focus();
}

function showSignedIn(isSignedIn: boolean): void {
  byId('sign-in').hidden = isSignedIn;
  for (const id of ['console', 'sign-out']) byId(id).hidden = !isSignedIn;
}

function report(poller: string, error: unknown): void {
  if (error instanceof GatewayError && ['unauthenticated', 'forbidden'].includes(error.code))
    return signOut(error.code === 'forbidden' ? error.message : 'The gateway does not know that token.');
  if (error === undefined) errors.delete(poller);
  else errors.set(poller, error instanceof GatewayError ? error.message : 'The gateway does not answer.');
  const [message] = errors.values();
  show('status', dot(message ? 'failed' : 'serving'), message ? `${message} Trying again.` : 'Live');
}

/** "/" goes to the search, and the arrows move through a list of VMs. */
function onKey(event: KeyboardEvent): void {
  const { key, target } = event;
  if (!(target instanceof HTMLElement) || event.ctrlKey || event.metaKey || event.altKey) return;
  const focusable = [...(target.closest('nav, .tree')?.querySelectorAll<HTMLElement>('input, a') ?? [])];
  const step = key === 'ArrowDown' ? 1 : key === 'ArrowUp' ? -1 : 0;
  const isSearch = key === '/' && !(target instanceof HTMLInputElement);
  const next = isSearch
    ? byId('search')
    : step && focusable.includes(target) && focusable[focusable.indexOf(target) + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  const input = inputById('token');
  signIn(input.value.trim());
  input.value = '';
  choose(chosen);
  if (session) byId('search').focus();
});
byId('sign-out').addEventListener('click', () => {
  signOut('');
});
addEventListener('hashchange', readAddress);
addEventListener('keydown', onKey);
readAddress();
