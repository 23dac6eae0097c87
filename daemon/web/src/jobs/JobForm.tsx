import { useState } from "preact/hooks";
import { useAction, useTitle } from "../core/hooks";
import { isOwn, optionsOf, submitJob, useJob } from "../core/jobs";
import { change, go, href, numberIn, useRoute } from "../core/router";
import type { Job, Options, Session } from "../core/types";
import { Segments } from "../ui/controls";
import { Problem, Waiting } from "../ui/states";
import { type Field, KINDS } from "./kinds";

interface InputProps {
  field: Field;
  value: unknown;
  set: (value: unknown) => void;
}

function Text({ field, value, set }: InputProps) {
  return (
    <label class="field">
      <span>
        {field.label} <code class="faint">{field.flag}</code>
      </span>
      <input
        name={field.name}
        required={field.required}
        spellcheck={false}
        placeholder={field.hint}
        value={(value as string | undefined) ?? ""}
        onInput={(event) => set(event.currentTarget.value)}
      />
    </label>
  );
}

function Switch({ field, value, set }: InputProps) {
  const isMapping = field.type === "mapping";
  return (
    <div class="switch">
      <label class="check">
        <input
          type="checkbox"
          name={field.name}
          checked={Boolean(value)}
          onChange={() => set(value ? undefined : isMapping ? { file: "" } : true)}
        />
        {field.label} <code class="faint">{field.flag}</code>
      </label>
      {isMapping && Boolean(value) && (
        <input
          aria-label={`${field.label} file`}
          placeholder="A YAML file"
          spellcheck={false}
          value={(value as { file: string }).file}
          onInput={(event) => set({ file: event.currentTarget.value })}
        />
      )}
    </div>
  );
}

function Form({ session, from }: { session: Session; from?: Job }) {
  const wanted = useRoute().query.kind ?? from?.kind ?? "";
  const name = Object.hasOwn(KINDS, wanted) ? wanted : "graph_visualize";
  const kind = KINDS[name]!;
  const earlier = from ? optionsOf(from) : {};
  const [values, setValues] = useState<Options>({ output_path: "output", ...earlier });
  const [folder, setFolder] = useState(from?.request.environment?.working_dir ?? session.working_dir);
  const { busy, error, run } = useAction();

  const submit = async () => {
    // An earlier job of this kind may have options that the form does not show.
    const options = {
      ...(from?.kind === name && earlier),
      ...(kind.hasLayouts && { layouts: earlier.layouts }),
      ...Object.fromEntries(kind.fields.map((field) => [field.name, values[field.name]])),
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
          options={Object.entries(KINDS).map(([name, kind]) => [name, kind!.title])}
          onChange={(kind) => change({ kind }, { replace: true })}
        />
      </header>
      <div class="card form">
        <p>
          <code>drift {name}</code> <span class="faint">{kind.purpose}.</span>
        </p>
        {kind.fields.map((field) => {
          const Input = field.type === "path" ? Text : Switch;
          return (
            <Input
              key={field.name}
              field={field}
              value={values[field.name]}
              set={(value) => setValues((old) => ({ ...old, [field.name]: value }))}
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
  useTitle("New job");
  return id !== undefined && !job && !error ? (
    <Waiting />
  ) : (
    <Form key={id} session={session} from={job && isOwn(job) ? job : undefined} />
  );
}
