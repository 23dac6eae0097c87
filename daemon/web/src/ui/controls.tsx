import type { ComponentChildren, Ref } from "preact";
import type { Steps, UnitId } from "../core/types";

interface ChoiceProps<T> {
  label: string;
  value: T;
  options: readonly (readonly [T, ComponentChildren])[];
  onChange: (value: T) => void;
}

export function Select<T extends string | number>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <label class="select">
      <span>{label}</span>
      <select
        aria-label={label}
        value={value}
        onChange={(event) => onChange(options[event.currentTarget.selectedIndex]![0])}
      >
        {options.map(([option, text]) => (
          <option key={option} value={option}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Segments<T extends string>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}

interface SearchProps {
  label: string;
  value: string;
  inputRef?: Ref<HTMLInputElement>;
  onInput: (value: string) => void;
  onEnter?: (backwards: boolean) => void;
}

export function Search({ label, value, inputRef, onInput, onEnter }: SearchProps) {
  return (
    <input
      type="search"
      ref={inputRef}
      aria-label={label}
      placeholder={label}
      spellcheck={false}
      value={value}
      onInput={(event) => onInput(event.currentTarget.value)}
      onKeyDown={(event) => {
        if (event.key === "Enter") onEnter?.(event.shiftKey);
        if (event.key === "Escape" && !value) event.currentTarget.blur();
      }}
    />
  );
}

/** The wanted step and rank where they exist, and else the first. */
export function nearestUnit(steps: Steps, wanted: Partial<UnitId>): UnitId {
  const { step, ranks } = steps.find((each) => each.step === wanted.step) ?? steps[0] ?? { step: 0, ranks: [] };
  return { step, rank: ranks.find((rank) => rank === wanted.rank) ?? ranks[0] ?? 0 };
}

export function UnitSelect({
  steps,
  unit,
  onChange,
}: {
  steps: Steps;
  unit: UnitId;
  onChange: (unit: UnitId) => void;
}) {
  const ranks = steps.find((each) => each.step === unit.step)?.ranks ?? [];
  return (
    <span class="unit-select">
      <Select
        label="Step"
        value={unit.step}
        options={steps.map(({ step }) => [step, step])}
        onChange={(step) => onChange(nearestUnit(steps, { ...unit, step }))}
      />
      <Select
        label="Rank"
        value={unit.rank}
        options={ranks.map((rank) => [rank, rank])}
        onChange={(rank) => onChange({ ...unit, rank })}
      />
    </span>
  );
}

/** A table that scrolls sideways where the window is too narrow for it. */
export function Grid({ label, children }: { label: string; children: ComponentChildren }) {
  return (
    <div class="card scrolls-across">
      <table class="grid" aria-label={label}>
        {children}
      </table>
    </div>
  );
}

export function Card(props: { title: string; tools?: ComponentChildren; children: ComponentChildren }) {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.tools}
      </header>
      {props.children}
    </section>
  );
}
