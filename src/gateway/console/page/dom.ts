// Everything on the page is made here, and a string only ever becomes a text node.
export type Child = Node | string | false | null | undefined;

const isShown = (child: Child): child is Node | string => Boolean(child);

export function element(
  tag: string,
  attributes: Record<string, string | false> = {},
  ...children: Child[]
): HTMLElement {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== false) made.setAttribute(name, value);
  made.append(...children.filter(isShown));
  return made;
}

/** The policy forbids the attribute `style`. */
export function styled(made: HTMLElement, properties: Record<string, string>): HTMLElement {
  for (const [name, value] of Object.entries(properties)) made.style.setProperty(name, value);
  return made;
}

export function byId(id: string): HTMLElement {
  const found = document.getElementById(id);
  if (!found) throw new Error(`The page has no #${id}.`);
  return found;
}

export function inputById(id: string): HTMLInputElement {
  const found = byId(id);
  if (found instanceof HTMLInputElement) return found;
  throw new Error(`#${id} is not an input.`);
}

/** Changes only what differs, so that a refresh takes away neither the focus nor a selection. */
export function show(id: string, ...children: Child[]): void {
  patch(byId(id), element('div', {}, ...children));
}

function patch(target: Element, wanted: Element): void {
  const [olds, news] = [[...target.childNodes], [...wanted.childNodes]];
  const focused = target.contains(document.activeElement) && document.activeElement?.getAttribute('href');
  for (const old of olds.slice(news.length)) old.remove();
  for (const [index, node] of news.entries()) {
    const old = olds[index];
    if (!old) target.append(node);
    else if (old.isEqualNode(node)) continue;
    else if (old instanceof HTMLElement && node instanceof HTMLElement && old.tagName === node.tagName) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) {
        if (name === 'style') old.style.cssText = value;
        else old.setAttribute(name, value);
      }
      patch(old, node);
    } else old.replaceWith(node);
  }
  // The focus goes with its VM when a list shifts.
  if (focused && document.activeElement?.getAttribute('href') !== focused)
    target.querySelector<HTMLElement>(`[href="${CSS.escape(focused)}"]`)?.focus();
}

export const quiet = (text: string): HTMLElement => element('p', { class: 'quiet' }, text);

export const dot = (state: string): HTMLElement => element('span', { class: 'dot', 'data-state': state });

export function linkTo(vm: string, isChosen: boolean, ...children: Child[]): HTMLElement {
  return element(
    'a',
    { href: `#vm=${encodeURIComponent(vm)}`, 'aria-current': isChosen && 'true' },
    ...children,
  );
}

export function chips(labels: Record<string, string>): Child {
  const items = Object.entries(labels).map(([key, value]) => element('li', {}, `${key}=${value}`));
  return items.length > 0 && element('ul', { class: 'chips', 'aria-label': 'Labels' }, ...items);
}
