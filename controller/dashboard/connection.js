// Says when what the page shows is no longer live. A controller that is stopped or cut off closes no connection, so it is
// asked something that it always answers at once.

import { Silence, session } from "./api.js";
import { spellTime } from "./dom.js";

/** In milliseconds. */
const [EVERY, PATIENCE] = [2000, 4000];

const trouble = document.getElementById("trouble");
let [silence, failure, freshAt] = [null, null, null];

function draw() {
  const why = (silence ?? failure)?.message;
  const text = why ? `${why}${freshAt ? `\nThis page is as it was on ${spellTime(freshAt)}.` : ""}` : "";
  if (text !== trouble.textContent) trouble.textContent = text;
  trouble.hidden = !why;
  document.body.classList.toggle("stale", Boolean(why && freshAt));
}

export function pageBegins() {
  [failure, freshAt] = [null, null];
  draw();
}

export function pageIsFresh() {
  [failure, freshAt] = [null, Date.now()];
  draw();
}

export function pageFails(error) {
  failure = error;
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
