// Builds and updates elements. A string only ever becomes a text node, so data cannot inject markup.
export type Child = Node | string | false | null | undefined;

const isShown = (child: Child): child is Node | string => Boolean(child);

export function element(
  tag: string,
  attributes: Record<string, string | false> = {},
  ...children: Child[]
): HTMLElement {
  const created = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes))
    if (value !== false) created.setAttribute(name, value);
  created.append(...children.filter(isShown));
  return created;
}

/** Sets styles through the DOM, because the Content Security Policy forbids the `style` attribute. */
export function styled(created: HTMLElement, properties: Record<string, string>): HTMLElement {
  for (const [name, value] of Object.entries(properties)) created.style.setProperty(name, value);
  return created;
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

/** Replaces an element's children. It changes only what differs, so that a refresh takes away neither the focus nor a selection. */
export function show(id: string, ...children: Child[]): void {
  patch(byId(id), element('div', {}, ...children));
}

function patch(target: Element, wanted: Element): void {
  const oldNodes = [...target.childNodes];
  const newNodes = [...wanted.childNodes];
  const focused = target.contains(document.activeElement) && document.activeElement?.getAttribute('href');
  for (const old of oldNodes.slice(newNodes.length)) old.remove();
  for (const [index, node] of newNodes.entries()) {
    const old = oldNodes[index];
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
  // When a list shifts, the focus follows the VM that had it.
  if (focused && document.activeElement?.getAttribute('href') !== focused)
    target.querySelector<HTMLElement>(`[href="${CSS.escape(focused)}"]`)?.focus();
}

export const quiet = (text: string): HTMLElement => element('p', { class: 'quiet' }, text);

export const dot = (state: string): HTMLElement => element('span', { class: 'dot', 'data-state': state });

export function nameAndState(name: string, state: string, title = name): HTMLElement[] {
  return [dot(state), element('span', { class: 'name', title }, name), element('small', {}, state)];
}

export function linkTo(vm: string, isChosen: boolean, ...children: Child[]): HTMLElement {
  const href = `#vm=${encodeURIComponent(vm)}`;
  return element('a', { href, 'aria-current': isChosen && 'true' }, ...children);
}

export function chips(labels: Record<string, string>): Child {
  const items = Object.entries(labels).map(([key, value]) => element('li', {}, `${key}=${value}`));
  return items.length > 0 && element('ul', { class: 'chips', 'aria-label': 'Labels' }, ...items);
}
