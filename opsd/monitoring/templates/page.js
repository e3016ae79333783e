// Renews the view in place, so that it keeps its focus, and can say so when the daemon stops answering.
const RENEW_MS = 30000;
const PATIENCE_MS = 15000;

async function renew() {
  const warning = document.getElementById("outdated");
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), PATIENCE_MS);
  try {
    const answer = await fetch(location.href, { signal: stop.signal });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    // The HTTP server may outlive the main loop.
    const health = await fetch("healthz", { signal: stop.signal });
    if (!answer.ok || !health.ok) throw new Error("the daemon is not well");
    show(fresh);
    warning.hidden = true;
  } catch {
    warning.hidden = false;
  }
  clearTimeout(timer);
  setTimeout(renew, RENEW_MS);
}

function show(fresh) {
  const links = () => [...document.querySelectorAll("main a")];
  const focused = document.activeElement.getAttribute("href");
  const alike = () => links().filter((link) => link.getAttribute("href") === focused);
  const position = alike().indexOf(document.activeElement);
  const pictures = new Map([...document.images].map((picture) => [picture.src, picture]));
  for (const part of ["main", "#outdated time"]) {
    document.querySelector(part).replaceWith(fresh.querySelector(part));
  }
  // A picture that is loaded again would make the page jump.
  for (const picture of [...document.images]) {
    if (pictures.get(picture.src)?.naturalWidth) picture.replaceWith(pictures.get(picture.src));
  }
  alike()[position]?.focus({ preventScroll: true });
}

// A strip is one stop for the Tab key, and the arrows move within it.
document.addEventListener("keydown", (event) => {
  const side = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  if (side && !event.altKey && event.target.matches(".strip a")) event.target[side]?.focus();
});
fetch("healthz").then((health) => {
  if (!health.ok) document.getElementById("outdated").hidden = false;
});
setTimeout(renew, RENEW_MS);
