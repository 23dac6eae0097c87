// The cluster as hosts and a link matrix, with the suspect ranks marked.
import { useState } from "preact/hooks";
import { get, isAbsent } from "../core/api";
import { brief, capital, count, plural } from "../core/format";
import { useLoad } from "../core/hooks";
import { hrefWith, useRoute } from "../core/router";
import type { Job } from "../core/types";
import { Legend } from "../ui/chart";
import { Card } from "../ui/controls";
import { Empty, Unready } from "../ui/states";
import { Badge, OpName } from "../ui/text";
import { type Cluster, type Host, type Matrix, placeText } from "./types";

const HOSTS_SHOWN = 48;

const ranksOf = (host: Host) => Array.from({ length: host.ranks }, (_, index) => host.first_rank + index);

function LinkMatrix({ host, matrix, suspects }: { host: Host; matrix: Matrix; suspects: Set<number> }) {
  const ranks = ranksOf(host);
  const fastest = Math.max(...matrix.bandwidths.flat(), 1);
  const heading = (rank: number) => (
    <th key={rank} class={suspects.has(rank) ? "suspect" : ""}>
      {rank}
    </th>
  );
  return (
    <div class="matrix">
      <table aria-label={`Links within ${host.host}`}>
        <thead>
          <tr>
            <td class="faint">rank</td>
            {ranks.map(heading)}
          </tr>
        </thead>
        <tbody>
          {ranks.map((from, row) => (
            <tr key={from}>
              {heading(from)}
              {ranks.map((to, column) => {
                const [type, bandwidth = 0] = [matrix.types[row]?.[column], matrix.bandwidths[row]?.[column]];
                if (from === to) return <td key={to} />;
                return (
                  <td
                    key={to}
                    class={suspects.has(from) || suspects.has(to) ? "link suspect" : "link"}
                    style={{ "--share": `${(bandwidth / fastest) * 30}%` }}
                    title={`rank ${from} to rank ${to}: ${type}, ${bandwidth} GB/s`}
                  >
                    {brief(bandwidth)}
                    <small>{type}</small>
                  </td>
                );
              })}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Hosts({ cluster, suspects, current }: { cluster: Cluster; suspects: Set<number>; current: Host }) {
  const [all, setAll] = useState(false);
  const flagged = new Set(cluster.findings.map(({ rank }) => rank));
  const troubled = new Set(cluster.findings.map(({ host }) => host));
  const places = new Map(cluster.devices.map((device) => [device.rank, device]));
  const matters = (host: Host) =>
    host === current || troubled.has(host.host) || ranksOf(host).some((rank) => suspects.has(rank));
  const shown = cluster.hosts.filter((host, index) => all || index < HOSTS_SHOWN || matters(host));
  return (
    <>
      <ul class="hosts">
        {shown.map((host) => (
          <li key={host.first_rank}>
            <a href={hrefWith({ host: host.host })} aria-current={host === current ? "true" : undefined}>
              <b>{host.host}</b>
              <span>
                {ranksOf(host).map((rank) => (
                  <i
                    key={rank}
                    class={suspects.has(rank) ? "suspect" : flagged.has(rank) ? "flagged" : ""}
                    title={places.has(rank) ? `rank ${rank}: ${placeText(places.get(rank)!)}` : ""}
                  >
                    {rank}
                  </i>
                ))}
              </span>
            </a>
          </li>
        ))}
      </ul>
      {shown.length < cluster.hosts.length && (
        <button class="link" onClick={() => setAll(true)}>
          Show the other {count(cluster.hosts.length - shown.length)} hosts
        </button>
      )}
    </>
  );
}

function headline({ diagnosis, placement, error }: Job, cluster?: Cluster) {
  if (error) return "The diagnosis failed, so it says nothing about the hardware";
  if (diagnosis?.verdict === "diverged") return capital(placement?.conclusion ?? "") || "The runs diverge";
  if (diagnosis?.verdict !== "match") return "The diagnosis is inconclusive, so it says nothing about the hardware";
  if (!cluster) return "No rank that was compared is suspected";
  if (diagnosis.ranks >= cluster.ranks) return "No rank is suspected";
  return `The diagnosis covers only ${count(diagnosis.ranks)} of the ${plural(cluster.ranks, "rank")}`;
}

function Conclusion({ diagnosed, cluster }: { diagnosed?: Job; cluster?: Cluster }) {
  if (!diagnosed) {
    return (
      <section class="card headline open" aria-label="Conclusion">
        <h2>No conclusion yet</h2>
        <p>Only a diagnosis suspects or clears a rank, and this job has none so far.</p>
      </section>
    );
  }
  const { placement } = diagnosed;
  const suspects = new Set(placement?.first_ranks);
  const link = placement?.collective;
  return (
    <section class={`card headline ${suspects.size ? "cause" : ""}`} aria-label="Conclusion">
      <h2>{headline(diagnosed, cluster)}</h2>
      {placement?.places
        .filter(({ rank }) => suspects.has(rank))
        .slice(0, 8)
        .map((place) => (
          <p key={place.rank}>
            <b>Rank {place.rank}</b> is on {placeText(place)}
          </p>
        ))}
      {link && (
        <p>
          The slowest link of <OpName name={link.name} /> is {link.type} from rank {link.from_rank} to rank{" "}
          {link.to_rank}, at {brief(link.bandwidth)} GB/s.
        </p>
      )}
    </section>
  );
}

interface Props {
  /** The copy that the job kept, since the user's file may have changed. */
  file?: string;
  /** Only a diagnosis marks suspects. Another job's first finding may be rounding. */
  diagnosed?: Job;
  expected: boolean;
}

export function ClusterView({ file, diagnosed, expected }: Props) {
  const wanted = useRoute().query.host;
  const load = useLoad(file ? (signal) => get<Cluster>("cluster", { file }, signal) : null, file);
  const cluster = load.data;
  const conclusion = expected && <Conclusion diagnosed={diagnosed} cluster={cluster} />;
  if (!file || isAbsent(load.error)) {
    return (
      <div class="page">
        {conclusion}
        <Empty title="No copy of this job's cluster is kept" />
      </div>
    );
  }
  if (!cluster) return <Unready load={load} what="the cluster" />;

  const suspects = new Set(diagnosed?.placement?.first_ranks);
  const holdsSuspect = (host: Host) => ranksOf(host).some((rank) => suspects.has(rank));
  const host =
    cluster.hosts.find((each) => each.host === wanted) ?? cluster.hosts.find(holdsSuspect) ?? cluster.hosts[0]!;
  const matrix = cluster.matrices[host.matrix ?? -1];
  return (
    <div class="page">
      {conclusion}
      <div class="side-by-side">
        <Card
          title={`${plural(cluster.machines, "host")}, ${plural(cluster.ranks, "rank")}`}
          tools={
            <Legend
              items={[
                ["suspect", "suspect rank"],
                ["flagged", "hardware finding"],
              ]}
            />
          }
        >
          <Hosts cluster={cluster} suspects={suspects} current={host} />
          {cluster.findings.slice(0, HOSTS_SHOWN).map(({ kind, host, rank, text }, index) => (
            <p key={index} class="message">
              <Badge tone="warning">{kind}</Badge>
              <span>
                <b>{rank === undefined ? host : `${host}, rank ${rank}`}:</b> {text}
              </span>
            </p>
          ))}
        </Card>
        <Card
          title={`Links within ${host.host}, GB/s`}
          tools={
            cluster.machines > 1 &&
            Boolean(cluster.net_bandwidth) && (
              <span class="faint">{brief(cluster.net_bandwidth!)} GB/s between hosts</span>
            )
          }
        >
          {matrix ? (
            <LinkMatrix host={host} matrix={matrix} suspects={suspects} />
          ) : (
            <p class="faint">This host has no accelerators, or too many to draw.</p>
          )}
        </Card>
      </div>
    </div>
  );
}
