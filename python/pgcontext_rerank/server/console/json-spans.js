// Locates the part of a definition's JSON that an error refers to. A span is [start, end].

const TOKEN = /\s*("(?:[^"\\\0-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null|[^]|$)/y;
const SCALAR = /^(".|-?\d|true|false|null)/s;

/** Maps each path, such as branches[0].sql, to its span. Throws on a syntax error. */
export function spans(text) {
  const found = new Map();
  let token, end = 0, lastEnd;

  function advance() {
    TOKEN.lastIndex = lastEnd = end;
    token = TOKEN.exec(text)[1];
    end = TOKEN.lastIndex;
  }

  function fail(expected) {
    const cause = token === '"' ? "This string is not closed on its line, or has a stray backslash." : `This is not JSON: expected ${expected}.`;
    throw Object.assign(new Error(cause), { span: [end - token.length, end] });
  }

  const take = (wanted, expected) => (token === wanted ? advance() : fail(expected));

  function value(path, start = end - token.length) {
    if (token === "{") sequence("}", () => member(path));
    else if (token === "[") sequence("]", (index) => value(`${path}[${index}]`));
    else if (SCALAR.test(token)) advance();
    else fail("a value");
    found.set(path, [start, lastEnd]);
  }

  function member(parent) {
    if (!/^"./s.test(token)) fail("a name in double quotes");
    const [path, start] = [(parent && `${parent}.`) + JSON.parse(token), end - token.length];
    if (found.has(path)) throw Object.assign(new Error("This name is there twice."), { span: [start, end] });
    advance();
    take(":", "a colon");
    value(path, start);
  }

  function sequence(closing, item) {
    advance();
    for (let index = 0; token !== closing; index++) {
      if (index) take(",", `a comma or ${closing}`);
      item(index);
    }
    advance();
  }

  advance();
  if (token !== "{") fail("{");
  value("");
  if (token) fail("nothing after the last }");
  return found;
}

/** Returns the span for a server error, which gives a field's path or quotes a name from the definition. */
export function errorSpan(message, text) {
  const found = spans(text);
  const path = message.match(/^(?:each of )?([\w.[\]]+)/)?.[1].replace(/^definition$/, "");
  const names = [...message.matchAll(/"([^"]+)"/g)].map((match) => match[1]);
  const withValue = (name, where = /./) => [...found].find(([each, span]) => where.test(each) && text.slice(...span).endsWith(JSON.stringify(name)));
  if (message.includes("unknown field")) return found.get((path && `${path}.`) + names[0]);
  if (path === "branch") return found.get(withValue(names[0], /^branches\[\d+\]\.name$/)?.[0].replace(/name$/, "sql"));
  if (names.length) return names.map((name) => withValue(name)).findLast(Boolean)?.[1];
  return path ? found.get(path) ?? found.get(`rerank.${path}`) : undefined;
}
