// Says when what the page shows is no longer live. A controller that is stopped or cut off closes no connection, so it is
// asked something that it always answers at once.

import { Silence, session } from "./api.js";
import { spellTime } from "./dom.js";

/** In milliseconds. */
const [EVERY, PATIENCE, PAGE_PATIENCE] = [2000, 4000, 10000];

const trouble = document.getElementById("trouble");
let [silence, failure, freshAt, askedAt] = [null, null, null, null];

function draw() {
  const isOverdue = askedAt && Date.now() > askedAt + PAGE_PATIENCE;
  const why = (silence ?? failure)?.message ?? (isOverdue && "The controller is slow to give what this page needs.");
  const text = why ? `${why}${freshAt ? `\nThis page is as it was on ${spellTime(freshAt)}.` : ""}` : "";
  if (text !== trouble.textContent) trouble.textContent = text;
  trouble.hidden = !why;
  document.body.classList.toggle("stale", Boolean(why && freshAt));
}

export function pageBegins() {
  [failure, freshAt, askedAt] = [null, null, null];
  draw();
}

export const pageAsks = () => (askedAt = Date.now());

export function pageIsFresh() {
  [failure, freshAt, askedAt] = [null, Date.now(), null];
  draw();
}

export function pageFails(error) {
  [failure, askedAt] = [error, null];
  draw();
}

export async function watch() {
  for (;;) {
    if (!document.hidden) {
      silence = await session(PATIENCE).then(() => null, (error) => (error instanceof Silence ? error : null));
      draw();
    }
    await new Promise((resolve) => setTimeout(resolve, EVERY));
  }
}
