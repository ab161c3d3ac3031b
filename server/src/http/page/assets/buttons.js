// The buttons that copy a command and dismiss a notice. Neither changes anything on the broker.

const DISMISSED = "ullage-dismissed";
const MAX_DISMISSED = 200;
const CONFIRMATION_MS = 1500;

/** @returns {string[]} The ids of the notices, oldest first. */
function dismissed() {
  try {
    return localStorage.getItem(DISMISSED)?.split(" ") ?? [];
  } catch {
    // A browser that blocks storage must still refresh the page.
    return [];
  }
}

/** @param {Document} page */
export function removeDismissed(page) {
  for (const id of dismissed()) page.getElementById(id)?.remove();
}

/** @param {Element} notice */
function dismiss(notice) {
  notice.remove();
  localStorage.setItem(DISMISSED, [...dismissed(), notice.id].slice(-MAX_DISMISSED).join(" "));
}

/**
 * @param {Element} button
 * @param {Element} code
 */
async function copy(button, code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // Plain HTTP to another host has no clipboard API. If this fails too, the text stays selected.
    getSelection()?.selectAllChildren(code);
    if (!document.execCommand("copy")) return;
    getSelection()?.removeAllRanges();
  }
  button.classList.add("done");
  setTimeout(() => button.classList.remove("done"), CONFIRMATION_MS);
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const [notice, code] = [target.closest(".notice"), target.previousElementSibling];
  if (target.matches(".dismiss") && notice) dismiss(notice);
  if (target.matches(".copy") && code) copy(target, code);
});
