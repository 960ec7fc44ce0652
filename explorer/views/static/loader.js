// anywidget takes one module, as text. This one makes the others importable, so nothing has to be built.

/**
 * Import a module from text. Modules name each other as "./name.js", and must not form a circle.
 * @param {string} entry
 * @param {Record<string, string>} sources Each module's text, by file name.
 */
export function importFromText(entry, sources) {
  /** @type {Record<string, string>} */
  const urls = {};

  /** @param {string} name @returns {string} */
  function urlOf(name) {
    if (!urls[name]) {
      const linked = sources[name].replace(
        / from "\.\/([\w-]+\.js)";$/gm,
        (_, imported) => ` from "${urlOf(imported)}";`,
      );
      const named = `${linked}\n//# sourceURL=rewrite-explorer/${name}`; // For stack traces and debuggers.
      urls[name] = URL.createObjectURL(new Blob([named], { type: "text/javascript" }));
    }
    return urls[name];
  }

  return import(urlOf(entry));
}
