// Every view's state is in the address's fragment, so that a link or a reload gives the same view.
import { type Parameters, queryString } from "./api";
import { Store, useStore } from "./store";

export interface Route {
  path: string[];
  query: Record<string, string | undefined>;
}

function read(): Route {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export const route = new Store(read());
addEventListener("hashchange", () => route.set(read()));

export const useRoute = () => useStore(route);

export const href = (path: string, query: Parameters = {}) => `#/${path}${queryString(query)}`;

export function go(address: string, { replace = false } = {}) {
  if (address !== location.hash && replace) history.replaceState(history.state, "", address);
  else if (address !== location.hash) history.pushState(null, "", address);
  route.set(read());
}

/** The present address with these parameters changed. */
export const hrefWith = (changes: Parameters) => href(route.value.path.join("/"), { ...route.value.query, ...changes });

export const change = (changes: Parameters, options = {}) => go(hrefWith(changes), options);

export function numberIn(text: string | undefined): number | undefined {
  return text !== undefined && /^\d+$/.test(text) ? Number(text) : undefined;
}
