import { useState } from "preact/hooks";

const KEY = "drift.theme";
const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "";
}

/** Choosing the system's own theme goes back to following the system. */
export function ThemeSwitch() {
  const [theme, setTheme] = useState(localStorage.getItem(KEY) ?? systemTheme());
  const other = theme === "dark" ? "light" : "dark";
  const flip = () => {
    if (other === systemTheme()) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, other);
    applyTheme();
    setTheme(other);
  };
  return (
    <button
      class="quiet icon"
      onClick={flip}
      aria-label={`Switch to the ${other} theme`}
      title={`Switch to the ${other} theme`}
    >
      <svg viewBox="0 0 16 16" width="16" height="16" aria-hidden="true">
        <circle cx="8" cy="8" r="6" fill="none" stroke="currentColor" stroke-width="1.5" />
        <path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor" />
      </svg>
    </button>
  );
}

export function Logo() {
  return (
    <svg class="logo" viewBox="0 0 20 20" width="20" height="20" aria-hidden="true">
      <path d="M1 15h18" />
      <path d="M1 15h7l3-10h8" />
    </svg>
  );
}
