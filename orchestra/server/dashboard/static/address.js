// The address is a page's whole state, so that it can be shared: #/PAGE/ARGUMENT?NAME=VALUE

import { useEffect, useLayoutEffect, useState } from "preact/hooks";

function address() {
  const [path, query] = location.hash.split(/\?(.*)/s);
  const [, page, ...rest] = path.split("/");
  // URLSearchParams decodes what it can of a damaged link, where decodeURIComponent throws.
  const argument = new URLSearchParams(`a=${rest.join("/").replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("a");
  return { page: page || "runs", argument: argument || null, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function useAddress() {
  const [current, setCurrent] = useState(address);
  useEffect(() => {
    const follow = () => setCurrent(address());
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return current;
}

/** Values that are null or undefined are left out. */
export const queryString = (query) => new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)).toString();

export function link(page, argument, query = {}) {
  const given = queryString(query);
  return `#/${page}${argument ? `/${encodeURIComponent(argument.toWellFormed())}` : ""}${given && `?${given}`}`;
}

/** Changes some choices of this page, without adding to the browser's history. */
export function choose(changes, argument = address().argument) {
  const { page, query } = address();
  history.replaceState(null, "", link(page, argument, { ...query, ...changes }));
  dispatchEvent(new Event("hashchange"));
}

/**
 * Puts what a page chose by default into the address, so that a link shows the same later.
 * It is done before the reader can act again, or it might overrule a later choice.
 */
export function useDefault(value, apply) {
  useLayoutEffect(() => void (value && apply(value)), [value]);
}

export const pick = (query, ...names) => Object.fromEntries(names.filter((name) => query[name]).map((name) => [name, query[name]]));

/** A choice that is a list of ids. */
export const listed = (value) => (value ? value.split(",") : []);

export function withListed(value, id, isIncluded) {
  return [...listed(value).filter((other) => other !== id), ...(isIncluded ? [id] : [])].join(",") || null;
}
