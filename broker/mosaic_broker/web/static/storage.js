// What the desk keeps in this browser. Where that is refused or full, it lasts as long as the page.

const unstored = new Map();

export function read(key) {
  if (unstored.has(key)) return unstored.get(key);
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

// A value of null removes it.
export function write(key, value) {
  unstored.delete(key);
  try {
    if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify(value));
  } catch {
    unstored.set(key, value);
  }
}

export function entries(prefix) {
  const keys = new Set(unstored.keys());
  try {
    for (const key of Object.keys(localStorage)) keys.add(key);
  } catch {
    // Then all of them are in `unstored`.
  }
  const wanted = [...keys].filter((key) => key.startsWith(prefix)).sort();
  return wanted.map((key) => [key, read(key)]).filter(([, value]) => value);
}

export const isAtRisk = (prefix) => [...unstored].some(([key, value]) => value && key.startsWith(prefix));
