import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "./api";
import { Store, useStore } from "./store";

/** Rises when the daemon comes back, which makes every view ask again. */
export const reconnections = new Store(0);

export interface Loaded<T> {
  /** The last answer stays while the next one loads, so that views do not flash. */
  data?: T;
  error?: Error;
  loading: boolean;
  reload: () => void;
}

/** Loads again whenever `key` changes as JSON. A null `load` gives nothing. */
export function useLoad<T>(load: ((signal: AbortSignal) => Promise<T>) | null, key: unknown): Loaded<T> {
  const [state, setState] = useState<{ data?: T; error?: Error; key?: string }>({});
  const [attempt, setAttempt] = useState(0);
  const wanted = JSON.stringify([key, load !== null, attempt, useStore(reconnections)]);

  useLayoutEffect(() => {
    const controller = new AbortController();
    load?.(controller.signal).then(
      (data) => controller.signal.aborted || setState({ data, key: wanted }),
      (error: Error) => {
        const offline = error instanceof ApiError && error.status === 0;
        if (!controller.signal.aborted)
          setState((old) => ({ ...(offline && old.data ? old : { error }), key: wanted }));
      },
    );
    return () => controller.abort();
  }, [wanted]);

  const reload = () => setAttempt((count) => count + 1);
  if (!load) return { loading: false, reload };
  const loading = state.key !== wanted;
  return { data: state.data, error: loading ? undefined : state.error, loading, reload };
}

/** A button's work, with whether it is under way and why it failed. With `once`, it is not begun again meanwhile. */
export function useAction({ once = false } = {}) {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const working = useRef(false);
  const end = (error?: Error) => {
    working.current = false;
    setState({ busy: false, error });
  };
  const run = (work: () => Promise<unknown>) => {
    if (once && working.current) return;
    working.current = true;
    setState({ busy: true });
    work().then(() => end(), end);
  };
  return { ...state, run };
}

/** Follows the value, but changes at most once in so many milliseconds. */
export function useThrottled<T>(value: T, milliseconds: number): T {
  const [shown, setShown] = useState(value);
  const latest = useRef(value);
  latest.current = value;
  useEffect(() => {
    const timer = shown === value ? undefined : setTimeout(() => setShown(latest.current), milliseconds);
    return () => clearTimeout(timer);
  }, [shown, shown === value]);
  return shown;
}

export function useWidth() {
  const ref = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = ref.current!;
    const observer = new ResizeObserver(() => setWidth(element.clientWidth));
    setWidth(element.clientWidth);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return { ref, width };
}

export function useNow(ticking: boolean): number {
  const [, setTick] = useState(0);
  useEffect(() => {
    const timer = ticking ? setInterval(() => setTick(Date.now()), 1000) : undefined;
    return () => clearInterval(timer);
  }, [ticking]);
  return Date.now();
}

/** Single keys that act wherever the user is not typing. */
export function useKeys(actions: Record<string, () => void>) {
  const latest = useRef(actions);
  latest.current = actions;
  useLayoutEffect(() => {
    const listener = (event: KeyboardEvent) => {
      const action = latest.current[event.key];
      const typing = (event.target as Element).closest("input:not([type=checkbox]), select, textarea, dialog");
      if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, []);
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · drift`;
  }, [title]);
}
