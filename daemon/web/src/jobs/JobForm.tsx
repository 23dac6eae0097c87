import { useState } from "preact/hooks";
import { sentence } from "../core/format";
import { useAction, useTitle } from "../core/hooks";
import { isOwn, submitJob, useJob } from "../core/jobs";
import { change, go, href, numberIn, useRoute } from "../core/router";
import type { Job, Session } from "../core/types";
import { Segments } from "../ui/controls";
import { Problem, Waiting } from "../ui/states";
import { type Draft, fileOf, offered, requestOf, useDraft, valueIn, valuesOf } from "./draft";
import { type FormKind, type Option, useFormKinds } from "./kinds";

interface InputProps {
  option: Option;
  draft: Draft;
  set: (name: string, value: string | boolean) => void;
}

function Caption({ option }: { option: Option }) {
  return (
    <span>
      {option.form?.label ?? sentence(option.help!)} <code class="faint">{option.short_name ?? option.name}</code>
    </span>
  );
}

function Field({ option, draft, set }: InputProps) {
  const shared = {
    name: option.field,
    required: option.form?.required && !draft.values[option.unless ?? ""],
    value: String(valueIn(draft, option)),
    onInput: (event: Event) => set(option.name, (event.currentTarget as HTMLInputElement).value),
  };
  const hint =
    option.form?.hint ??
    (option.one_per_run ? "The target's, a space, and the golden run's" : option.list ? "One on each line" : undefined);
  return (
    <label class="field">
      <Caption option={option} />
      {option.type === "choice" ? (
        <select {...shared}>
          {["", ...option.choices].map((choice) => (
            <option key={choice} value={choice}>
              {choice || "Not given"}
            </option>
          ))}
        </select>
      ) : option.list && !option.one_per_run ? (
        <textarea {...shared} rows={2} spellcheck={false} placeholder={hint} />
      ) : (
        <input {...shared} spellcheck={false} autocapitalize="off" placeholder={hint} />
      )}
    </label>
  );
}

function Switch({ option, draft, set }: InputProps) {
  const isOn = Boolean(valueIn(draft, option));
  return (
    <div class="switch">
      <label class="check">
        <input type="checkbox" name={option.field} checked={isOn} onChange={() => set(option.name, !isOn)} />
        <Caption option={option} />
      </label>
      {option.type === "mapping" && isOn && (
        <input
          aria-label={`File for ${option.name}`}
          placeholder="A YAML file"
          spellcheck={false}
          value={String(draft.values[fileOf(option)] ?? "")}
          onInput={(event) => set(fileOf(option), event.currentTarget.value)}
        />
      )}
    </div>
  );
}

function Inputs({ options, ...shared }: { options: Option[] } & Omit<InputProps, "option">) {
  return options.map((option) => {
    const Input = option.type === "switch" || option.type === "mapping" ? Switch : Field;
    return <Input key={option.name} option={option} {...shared} />;
  });
}

/** The options that have no label, by the message that holds their fields. */
const GROUPS: Record<string, string | undefined> = { layouts: "Parallel layouts", execution: "Where it runs" };
const groupOf = ({ form, field }: Option) => (form ? "" : (GROUPS[field.split(".")[0]!] ?? "More options"));

/** One that holds a value starts open, and names what it holds when it is closed: nothing is sent unseen. */
function Group({ title, ...shared }: { title: string; options: Option[] } & Omit<InputProps, "option">) {
  const given = shared.options.filter((option) => valueIn(shared.draft, option));
  const [open, setOpen] = useState(given.length > 0);
  return (
    <details open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {title} <code class="faint">{given.map(({ name, short_name }) => short_name ?? name).join(" ")}</code>
      </summary>
      <div class="form">
        <Inputs {...shared} />
      </div>
    </details>
  );
}

function Form({ session, kinds, from }: { session: Session; kinds: FormKind[]; from?: Job }) {
  const wanted = useRoute().query.kind ?? from?.kind;
  const kind = kinds.find((each) => each.name === wanted) ?? kinds[0]!;
  const earlier = kinds.find((each) => each.name === from?.kind);
  const [draft, update] = useDraft({
    values: from && earlier ? valuesOf(from, earlier) : {},
    folder: from?.request.environment?.working_dir ?? session.working_dir,
  });
  const shared = {
    draft,
    set: (name: string, value: string | boolean) => update({ values: { ...draft.values, [name]: value } }),
  };
  const inGroup = (title: string) => offered(kind).filter((option) => groupOf(option) === title);
  const { busy, error, run } = useAction({ once: true });

  const submit = async () => {
    const job = await submitJob(requestOf(draft, kind, session.home_dir, from), `${draft.key} ${kind.name}`);
    update({});
    go(href(`jobs/${job.id}`));
  };
  return (
    <form
      class="page narrow"
      onSubmit={(event) => {
        event.preventDefault();
        run(submit);
      }}
    >
      <header class="page-title">
        <h1>New job</h1>
        <Segments
          label="Kind"
          value={kind.name}
          options={kinds.map(({ name, form }) => [name, form.title])}
          onChange={(kind) => change({ kind }, { replace: true })}
        />
      </header>
      <div class="card form">
        <p>
          <code>drift {kind.command}</code> <span class="faint">{kind.form.purpose}.</span>
        </p>
        <Inputs options={inGroup("")} {...shared} />
        {[...new Set(offered(kind).map(groupOf))].filter(Boolean).map((title) => (
          <Group key={`${kind.name} ${title}`} title={title} options={inGroup(title)} {...shared} />
        ))}
        <label class="field">
          <span>Relative paths start in this folder on {session.host}</span>
          <input
            name="working_dir"
            required
            pattern="\s*[\/~].*"
            title="An absolute path"
            spellcheck={false}
            value={draft.folder}
            onInput={(event) => update({ folder: event.currentTarget.value })}
          />
        </label>
        <Problem error={error} />
        <div>
          <button class="primary" disabled={busy}>
            Submit
          </button>
        </div>
      </div>
    </form>
  );
}

export function JobForm({ session }: { session: Session }) {
  const id = numberIn(useRoute().query.from);
  const { job, error } = useJob(id);
  const kinds = useFormKinds();
  useTitle("New job");
  if (kinds.error) return <Problem error={kinds.error} />;
  return !kinds.data || (id !== undefined && !job && !error) ? (
    <Waiting />
  ) : (
    <Form key={id} session={session} kinds={kinds.data} from={job && isOwn(job) ? job : undefined} />
  );
}
