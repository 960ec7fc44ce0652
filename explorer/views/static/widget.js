// The kernel renders each region's HTML. This puts it in place, and sends clicks, forms and keys back.

const FRAME = `
  <header data-region="header"></header>
  <div data-region="banner"></div>
  <div class="rx-body">
    <aside aria-label="Sites"><div data-region="tools"></div><div data-region="side"></div></aside>
    <div class="rx-main">
      <div data-region="intro"></div>
      <div data-region="stage"></div>
      <iframe class="rx-netron" title="The whole model, in Netron"></iframe>
      <div data-region="evidence" aria-live="polite"></div>
      <div data-region="foot"></div>
    </div>
  </div>
  <div data-region="dialog"></div>
  <div class="rx-busy" role="status"></div>`;
const KEYS = { j: "next", k: "previous", a: "accept", r: "reject", u: "undo", U: "redo" };
const VIEW_KEYS = { "+": "in", "=": "in", "-": "out", 0: "fit" };
const ARROWS = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] };
const CONTROLS = "button, input, select, textarea, summary, [tabindex]";

function render({ model, el }) {
  const root = Object.assign(document.createElement("section"), { className: "rx", tabIndex: 0, innerHTML: FRAME });
  root.setAttribute("aria-label", "ONNX rewrite explorer");
  root.dataset.lmSuppressShortcuts = "true";
  el.append(root);
  const region = name => root.querySelector(`[data-region="${name}"]`);
  const aborter = new AbortController(), { signal } = aborter;
  const panes = new Panes(region("stage"), signal);
  const shown = {}, me = Math.random().toString(36).slice(2);
  let sent = 0, answered = 0, typing, slow;

  function send(act, fields = {}) {
    const { ahead } = model.get("_regions");
    if (act === "next" && ahead && answered === sent && put("stage", ahead)) panes.adopt();
    model.send({ act, with: fields, id: `${me} ${++sent}` });
    showBusy();
  }

  function showBusy() {
    const isBusy = answered < sent || Boolean(model.get("_busy")), sign = root.querySelector(".rx-busy");
    root.setAttribute("aria-busy", isBusy);
    sign.textContent = `${model.get("_busy") || "Working"}…`;
    if (isBusy) slow ??= setTimeout(() => sign.classList.add("rx-slow"), 400);
    else {
      slow = void clearTimeout(slow);
      sign.classList.remove("rx-slow");
    }
  }

  function report(text) {
    shown.banner = null;
    region("banner").replaceChildren(Object.assign(document.createElement("p"), { className: "rx-error", textContent: text }));
  }
  const netron = new NetronFrame(root.querySelector("iframe"), fields => send("netron", fields), report);

  function put(name, html) {
    if (shown[name] === html.trim()) return false;
    const hadFocus = name === "stage" && region(name).contains(document.activeElement);
    region(name).innerHTML = shown[name] = html.trim();
    if (hadFocus) root.focus({ preventScroll: true });
    return true;
  }

  function update() {
    const { answered: answer = "", ahead, ...regions } = model.get("_regions");
    const active = root.contains(document.activeElement) ? document.activeElement : null;
    if (answer.startsWith(me)) answered = Number(answer.split(" ")[1]);
    const changed = new Set();
    for (const [name, html] of Object.entries(regions)) {
      // While someone types, the kernel's echo of the field is behind.
      const isTyping = name === "tools" && active?.matches("input[type=search]") && region(name).contains(active);
      const isOvertaken = name === "stage" && answered < sent; // By a step that the kernel has yet to answer.
      if (!isTyping && !isOvertaken && put(name, html)) changed.add(name);
    }
    if (changed.has("stage")) {
      panes.adopt();
      const marker = root.querySelector("[data-netron]");
      region("stage").hidden = Boolean(marker);
      root.querySelector("iframe").hidden = !marker;
      if (marker) netron.show(marker.dataset.netron, JSON.parse(marker.dataset.focus));
    }
    const row = changed.has("side") && region("side").querySelector('[aria-current="true"]');
    if (row) requestAnimationFrame(() => reveal(row, region("side")));
    root.querySelector("aside").hidden = !shown.tools;
    const dialog = root.querySelector('[role="dialog"]');
    for (const part of root.querySelectorAll(":scope > header, .rx-body")) part.inert = Boolean(dialog);
    if (active && dialog && changed.has("dialog")) dialog.querySelector(":is(input:not([type=hidden]), button)").focus({ preventScroll: true });
    else if (active && !active.isConnected) refocus(active);
    showBusy();
  }

  // Unlike scrollIntoView, this leaves the notebook where it is.
  function reveal(row, list) {
    list.scrollTop = Math.min(row.offsetTop - 50, Math.max(list.scrollTop, row.offsetTop + 70 - list.clientHeight));
  }

  function refocus(old) {
    const identity = control => [control.tagName, control.name, control.dataset.act, control.ariaLabel, control.tagName === "BUTTON" && control.value].join();
    const twin = [...root.querySelectorAll(CONTROLS)].find(control => identity(control) === identity(old) && !control.disabled);
    (twin ?? root).focus({ preventScroll: true });
  }

  const submit = (form, submitter) => send(form.dataset.act, Object.fromEntries(new FormData(form, submitter)));
  root.addEventListener("click", event => {
    const button = event.target.closest("button[data-act]");
    if (button) send(button.dataset.act, button.hasAttribute("value") ? { value: button.value } : {});
  });
  root.addEventListener("submit", event => {
    event.preventDefault();
    submit(event.target, event.submitter);
  });
  root.addEventListener("input", ({ target }) => {
    const live = target.form?.dataset.live;
    if (live === undefined || (live && !target.matches(live))) return;
    clearTimeout(typing);
    if (target.type === "search") typing = setTimeout(submit, 120, target.form);
    else submit(target.form);
  });

  // JupyterLab listens on the document, so only the window hears a key before it does.
  window.addEventListener("keydown", event => {
    const { key, target } = event;
    if (!root.contains(target) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopPropagation();
    const hasDialog = root.querySelector('[role="dialog"]'), pane = target.closest(".rx-pane");
    if (key === "Escape") hasDialog ? send("close") : panes.choose(null);
    else if (hasDialog || target.matches("input:not([type=checkbox]), textarea, select")) return;
    else if (Object.hasOwn(KEYS, key)) {
      if (!(event.repeat && "ar".includes(key))) send(KEYS[key]); // A key held down must not decide unseen.
    } else if (Object.hasOwn(VIEW_KEYS, key)) panes.act(VIEW_KEYS[key]);
    else if (key === "?") send("dialog", { value: "help" });
    else if (pane && Object.hasOwn(ARROWS, key)) panes.pan(pane, ...ARROWS[key]);
    else if (target.matches(".node") && (key === "Enter" || key === " ")) panes.choose(target);
    else return;
    event.preventDefault();
  }, { capture: true, signal });

  model.on("msg:custom", (message, [data]) => {
    if (message.kind !== "download") netron.receive(message, data);
    else if (answered < sent) download(message.name, new Blob([data])); // Only the view that asked.
  });
  model.on("change:_regions", update);
  model.on("change:_busy", showBusy);
  update();
  // The next output holds a still picture for when there is no kernel. This hides it.
  const placed = new ResizeObserver(() => root.closest(".jp-OutputArea-child")?.classList.add("rx-live"));
  placed.observe(root);
  return () => {
    placed.disconnect();
    aborter.abort();
  };
}

export default { render };
