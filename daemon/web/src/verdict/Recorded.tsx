// What only recordings tell: each kernel's own error, and the settings in which the runs differ.
import { useState } from "preact/hooks";
import { count, relative } from "../core/format";
import { Card } from "../ui/controls";
import { Breakable } from "../ui/text";
import type { Diagnosis, KernelError } from "./types";

const KERNELS_SHOWN = 8;

const signedError = (bias: number) => (bias < 0 ? "−" : bias > 0 ? "+" : "") + relative(Math.abs(bias));

export function Kernels({ diagnosis: { kernels, suspects } }: { diagnosis: Diagnosis }) {
  const [all, setAll] = useState(false);
  if (!kernels.length) return null;
  // A kernel that only leans one way may be a suspect, and yet far down the list.
  const isSuspect = ({ op }: KernelError) => suspects.some((suspect) => suspect.op.startsWith(`${op}.`));
  const shown = kernels.filter((kernel, index) => all || index < KERNELS_SHOWN || isSuspect(kernel));
  return (
    <Card title="The kernels' own errors">
      <p class="remark">
        Each one's worst result, against the same op in higher precision on the same inputs. The dtype is that of the
        result; a kernel may round as coarsely as its inputs.
      </p>
      <div class="inset">
        <table class="grid">
          <thead>
            <tr>
              <th>Kernel</th>
              {["Error", "Bias", "Roundoff", "Dtype", "Results"].map((title) => (
                <th key={title} class="number">
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((kernel) => (
              <tr key={`${kernel.op} ${kernel.dtype}`} class={isSuspect(kernel) ? "current" : ""}>
                <th scope="row" class="op wraps">
                  <Breakable text={kernel.op} />
                </th>
                <td class="number">{relative(kernel.error)}</td>
                <td class="number">{signedError(kernel.bias)}</td>
                <td class="number faint">{relative(kernel.roundoff)}</td>
                <td class="number faint">{kernel.dtype}</td>
                <td class="number faint">{count(kernel.calls)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {shown.length < kernels.length && (
        <button class="link" onClick={() => setAll(true)}>
          Show all {count(kernels.length)} kernels
        </button>
      )}
    </Card>
  );
}

export function Settings({ diagnosis: { settings } }: { diagnosis: Diagnosis }) {
  if (!settings.length) return null;
  return (
    <Card title="Settings that differ">
      <div class="inset">
        <table class="grid settings">
          <thead>
            <tr>
              <th>Setting</th>
              <th>Target</th>
              <th>Golden</th>
            </tr>
          </thead>
          <tbody>
            {settings.map(({ name, target, golden }) => (
              <tr key={name}>
                <th scope="row" class="op wraps">
                  {name}
                </th>
                {[target, golden].map((value, side) => (
                  <td key={side} class={value ? "op wraps" : "faint"}>
                    {value || "unset"}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </Card>
  );
}
