// An output of the launcher's notebook. JupyterLab runs it when the notebook appears, which can be seconds
// before the explorer does. Until then a key meant for the explorer would add, change or delete a cell.

{
  const LONGEST_WAIT_MS = 30_000;
  const guard = new AbortController();
  const options = { capture: true, signal: guard.signal };

  window.addEventListener(
    "keydown",
    (event) => {
      if (document.querySelector(".rx")) {
        guard.abort();
      } else if (!event.ctrlKey && !event.metaKey && !event.altKey) {
        event.stopImmediatePropagation();
      }
    },
    options,
  );
  // Whoever clicks in the notebook means to use it.
  window.addEventListener("pointerdown", () => guard.abort(), options);
  setTimeout(() => guard.abort(), LONGEST_WAIT_MS);
}
