// Makes a part of the page equal to a fresh copy of it, changing as little as it can.
//
// A node that stays keeps its focus, selection and scroll position by itself. So each fresh child is
// paired with the old one that stands for the same thing, and only the rest are added or removed.

import { hasText } from "./drafts.js";

const SUBJECT = ["business", "id", "ref", "role", "action", "state", "fingerprint"];

// What a node stands for, where that can be told.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return null;
  const own = node.getAttribute("id") ?? node.dataset.key;
  if (own) return own;
  switch (node.localName) {
    case "form":
      return [node.dataset.sign, ...SUBJECT.map((name) => node.querySelector(`[type=hidden][name=${name}]`)?.value)].join();
    case "input":
      return node.name + (node.type === "checkbox" || node.type === "radio" ? node.value : "");
    case "label":
      return node.control && identity(node.control);
    case "textarea":
    case "select":
      return node.name;
    case "option":
      return node.value;
    case "button":
      return node.value + node.textContent.trim();
    case "time":
      return node.dateTime || null;
    case "a":
      return node.getAttribute("href");
    case "li":
      return node.querySelector("a")?.getAttribute("href") ?? node.querySelector("input")?.value ?? null;
    case "details":
      return node.querySelector("summary")?.textContent.replaceAll(/\d+/g, "") ?? null;
    default:
      return null;
  }
}

// A Map from fresh nodes to old ones. Nodes with the same content are paired before the others.
function paired(olds, freshes) {
  const pairs = new Map();
  const left = new Set(olds);
  const loose = (node) => `${node.nodeName} ${identity(node) ?? `.${node.classList?.[0]}`}`;
  const exact = (node) => (node.textContent.trim() ? `${loose(node)} ${node.textContent}` : null);
  for (const keyOf of [exact, loose]) {
    const byKey = new Map();
    for (const old of [...left].reverse()) {
      const key = keyOf(old);
      if (key) byKey.get(key)?.push(old) ?? byKey.set(key, [old]);
    }
    for (const fresh of freshes) {
      const old = !pairs.has(fresh) && byKey.get(keyOf(fresh))?.pop();
      if (old) pairs.set(fresh, old) && left.delete(old);
    }
  }
  return [pairs, left];
}

function patchText(old, text) {
  const was = old.data;
  let [start, end] = [0, 0];
  const shorter = Math.min(was.length, text.length);
  while (start < shorter && was[start] === text[start]) start++;
  while (end < shorter - start && was.at(-1 - end) === text.at(-1 - end)) end++;
  if (was !== text) old.replaceData(start, was.length - start - end, text.slice(start, text.length - end));
}

function patchAttributes(old, fresh) {
  const isTheReaders = (name) => name === "open";
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !isTheReaders(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value && !isTheReaders(name)) old.setAttribute(name, value);
}

// Moving a node takes its focus and its selection. Those in the longest run that is in order stay.
function inOrder(nodes, olds) {
  const place = new Map(olds.map((node, n) => [node, n]));
  const ends = [];
  for (const node of nodes.filter((each) => place.has(each) && each.nodeType === Node.ELEMENT_NODE)) {
    let length = ends.length;
    while (length && place.get(ends[length - 1].node) > place.get(node)) length--;
    ends[length] = { node, before: ends[length - 1] };
  }
  const staying = new Set();
  for (let link = ends.at(-1); link; link = link.before) staying.add(link.node);
  return staying;
}

// Gives false if something was left as it was, for a later try.
export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return patchText(old, fresh.data), true;
  // A form in use goes on saying what it will do, and does that.
  if (old.localName === "form" && (old.hasAttribute("aria-busy") || hasText(old))) return false;
  // Its text is in the reader's time zone by now.
  if (old.localName === "time" && old.dateTime) return true;
  patchAttributes(old, fresh);

  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  const [pairs, gone] = paired(olds, freshes);
  for (const node of gone) node.remove();
  const wanted = freshes.map((node) => pairs.get(node) ?? node);
  const staying = inOrder(wanted, olds);
  let next = old.firstChild;
  for (const node of wanted) {
    if (staying.has(node) || node === next) next = node.nextSibling;
    else old.insertBefore(node, next);
  }
  // A live part within another is patched by itself.
  return [...pairs].map(([from, to]) => to.matches?.("[id][data-live]") || patch(to, from)).every(Boolean);
}
