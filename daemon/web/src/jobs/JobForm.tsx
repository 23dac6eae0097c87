import { useState } from "preact/hooks";
import { useAction, useTitle } from "../core/hooks";
import { isOwn, optionsOf, submitJob, useJob } from "../core/jobs";
import { change, go, href, numberIn, useRoute } from "../core/router";
import type { Job, Options, Session } from "../core/types";
import { Segments } from "../ui/controls";
import { Problem, Waiting } from "../ui/states";
import { type InForm, isInForm, type Kind, type Option, useFormKinds } from "./kinds";

interface InputProps {
  option: InForm<Option>;
  value: unknown;
  set: (value: unknown) => void;
}

function Text({ option, value, set }: InputProps) {
  return (
    <label class="field">
      <span>
        {option.form.label} <code class="faint">{option.short_name ?? option.name}</code>
      </span>
      <input
        name={option.field}
        required={option.form.required}
        spellcheck={false}
        placeholder={option.form.hint ?? undefined}
        value={(value as string | undefined) ?? ""}
        onInput={(event) => set(event.currentTarget.value)}
      />
    </label>
  );
}

function Switch({ option, value, set }: InputProps) {
  const isMapping = option.type === "mapping";
  return (
    <div class="switch">
      <label class="check">
        <input
          type="checkbox"
          name={option.field}
          checked={Boolean(value)}
          onChange={() => set(value ? undefined : isMapping ? { file: "" } : true)}
        />
        {option.form.label} <code class="faint">{option.short_name ?? option.name}</code>
      </label>
      {isMapping && Boolean(value) && (
        <input
          aria-label={`${option.form.label} file`}
          placeholder="A YAML file"
          spellcheck={false}
          value={(value as { file: string }).file}
          onInput={(event) => set({ file: event.currentTarget.value })}
        />
      )}
    </div>
  );
}

function Form({ session, kinds, from }: { session: Session; kinds: InForm<Kind>[]; from?: Job }) {
  const wanted = useRoute().query.kind ?? from?.kind;
  const kind = kinds.find((each) => each.name === wanted) ?? kinds[0]!;
  const { name } = kind;
  const shown = kind.options.filter(isInForm);
  const earlier = from ? optionsOf(from) : {};
  // What is typed into a field stays when another kind with the same field is chosen.
  const [values, setValues] = useState<Options>(earlier);
  const valueOf = ({ field, form }: InForm<Option>) => values[field] ?? form.initial ?? undefined;
  const [folder, setFolder] = useState(from?.request.environment?.working_dir ?? session.working_dir);
  const { busy, error, run } = useAction();

  const submit = async () => {
    // An earlier job of this kind may have options that the form does not show.
    const options = {
      ...(from?.kind === name && earlier),
      ...(kind.options.some(({ field }) => field.startsWith("layouts.")) && { layouts: earlier.layouts }),
      ...Object.fromEntries(shown.map((option) => [option.field, valueOf(option)])),
    };
    const job = await submitJob({
      environment: { ...from?.request.environment, working_dir: folder },
      cluster_path: from?.request.cluster_path,
      [name]: options,
    });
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
          value={name}
          options={kinds.map(({ name, form }) => [name, form.title])}
          onChange={(kind) => change({ kind }, { replace: true })}
        />
      </header>
      <div class="card form">
        <p>
          <code>drift {name}</code> <span class="faint">{kind.form.purpose}.</span>
        </p>
        {shown.map((option) => {
          const Input = option.type === "switch" || option.type === "mapping" ? Switch : Text;
          return (
            <Input
              key={option.field}
              option={option}
              value={valueOf(option)}
              set={(value) => setValues((old) => ({ ...old, [option.field]: value }))}
            />
          );
        })}
        <label class="field">
          <span>Relative paths start in this folder on {session.host}</span>
          <input
            name="working_dir"
            required
            pattern="/.*"
            title="An absolute path"
            spellcheck={false}
            value={folder}
            onInput={(event) => setFolder(event.currentTarget.value)}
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
