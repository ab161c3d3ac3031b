// Brings the page up to date part by part, and leaves alone what the reader is working with.

/**
 * Gives `old` the children of `fresh`, matched by their ids.
 * @param {Element} old
 * @param {Element} fresh
 */
export function patch(old, fresh) {
  const parts = [...fresh.children];
  const ids = new Set(parts.map((part) => part.id));
  const known = new Map([...old.children].map((part) => [part.id, part]));
  for (const part of known.values()) if (!ids.has(part.id)) part.remove();
  let next = old.firstElementChild;
  for (const part of parts) {
    const present = known.get(part.id);
    if (present && present === next) next = present.nextElementSibling;
    else old.insertBefore(present ?? part, next);
    if (present) update(present, part);
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.hasAttribute("data-parts")) return patch(old, fresh);
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  if (focused?.matches("input, select")) return;
  // The header and the alert must never go stale.
  if (old.closest("main") && hasSelection(old)) return old.classList.add("held");
  const at = focused ? controls(old).indexOf(focused) : -1;
  old.replaceWith(fresh);
  const heir = controls(fresh)[at];
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @param {Element} part */
function controls(part) {
  return [...part.querySelectorAll("a, button")];
}

/** @param {Element} part */
function hasSelection(part) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
}
