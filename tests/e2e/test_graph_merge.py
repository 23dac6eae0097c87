"""graph_visualize --rank_size: merges of parallel layouts."""

import json
import math

import pytest
from dumps import backward, forward, frame, group, mindspore_tensor, scalar, tensor, xor_tensor
from graphs import arguments, call, passing, refusal, saved, visualize, write_ranks, write_tree

GPT, DECODER = "Module.0.GPT.forward.0", "Module.0.decoder.Block.forward.0"
FC = "Module.fc.Linear.forward.0"
PLAIN = [call(FC, passing())]
TP2, PP2 = "--rank_size 2 --tp 2 --pp 1", "--rank_size 2 --tp 1 --pp 2"
NAN = tensor(math.nan, Max=math.nan, Min=math.nan, Mean=math.nan)


def layer_name(number, chunk=0, way="forward"):
    return f"Module.{chunk}.decoder.layers.{number}.Layer.{way}.0"


def layer(number, norm, *children, chunk=0):
    return call(layer_name(number, chunk), passing(norm, norm + 0.5), *children)


def gpt(*layers, after=(), chunk=0):
    decoder = call(f"Module.{chunk}.decoder.Block.forward.0", None, *layers)
    return call(f"Module.{chunk}.GPT.forward.0", None, decoder, *after)


def apis(*names):
    return [call(f"Torch.{name}.0.forward", passing()) for name in names]


def reducing(ranks):
    op = forward([tensor()], [tensor()], kwargs={"group": group(ranks)})
    return [call(FC, passing(ranks[0] + 1), call("Distributed.all_reduce.0.forward", op))]


def norms_of_layers(graph, parent=DECODER):
    return {name: graph[name].statistics("input.0")[3] for name in graph[parent]["sub_nodes"] if ".layers." in name}


@pytest.fixture(scope="module")
def runs(module_drift):
    for name, count in (("two", 2), ("four", 4), ("gap", 4)):
        write_ranks(module_drift.cwd / name, [PLAIN] * count)
    (module_drift.cwd / "gap/rank2").rename(module_drift.cwd / "gap/rank7")
    write_ranks(module_drift.cwd / "md5", [[call(FC, forward([tensor(md5="0000000a")]))]] * 2)
    return module_drift


@pytest.mark.parametrize(
    ("target", "golden", "flags", "expected"),
    [
        ("two", None, "--rank_size 2 --tp 2", "needs --pp"),
        ("two", None, "--tp 2 --pp 1", "--tp needs --rank_size"),
        ("two", None, "--order tp-dp", "--order needs --rank_size"),
        ("two", None, "--rank_size 2 2 --tp 2 --pp 1", "--rank_size has 2 values"),
        ("two", None, f"{PP2} --vpp 2 2", "--vpp has 2 values"),
        ("two", "two", "--rank_size 2 2 --tp 1 1 --pp 2 2 --vpp 2", "--vpp has 1 value"),
        ("two", "two", "--rank_size 2 2 --tp 1 1 --pp 2 2 --order pp", "--order has 1 value"),
        ("two", "two", "--rank_size 2 2 --tp 2 -1 --pp 1 1", "golden run: --tp is -1"),
        ("four", None, "--rank_size 4 --tp 3 --pp 1", "does not divide --rank_size 4"),
        ("two", None, f"{TP2} --vpp 2", "--vpp 2 needs a pipeline"),
        ("four", None, TP2, "target: --rank_size 2 needs exactly rank0 to rank1, but four holds 4"),
        ("gap", None, "--rank_size 4 --tp 4 --pp 1", "rank2 is missing"),
        ("two/rank0", None, TP2, "--rank_size 2 needs"),
        ("two", None, f"{TP2} --order tp-xp", 'unknown word "xp"'),
        ("two", None, f"{TP2} --order tp-", 'unknown word ""'),
        ("two", None, f"{TP2} --order tp-dp-tp", 'repeats "tp"'),
        ("two", None, f"{TP2} --order dp-pp", "lacks tp"),
        ("two", None, f"{TP2} --order ep-tp-dp", "ep next to dp"),
        ("four", "two", "--rank_size 4 2 --tp 2 2 --pp 1 1", "size of 2 and the golden run of 1"),
        ("two", "two", "--rank_size 2 2 --tp 2 2 --pp 1 1 --file_type json", "cannot be given with -gp"),
        ("md5", None, TP2, "target: with --tp 2"),
        ("md5", "md5", "--rank_size 2 2 --tp 1 2 --pp 2 1", "golden run: with --tp 2"),
    ],
)
def test_flags_that_do_not_fit_are_named(runs, target, golden, flags, expected):
    assert expected in refusal(runs, target, golden, flags)


def test_every_step_is_checked_before_any_work(drift, tmp_path):
    (write_ranks(tmp_path / "run/step0", [PLAIN] * 2) / "rank0/dump.json").write_text("{")
    write_ranks(tmp_path / "run/step1", [PLAIN])

    assert "run/step1 holds 1" in refusal(drift, "run", flags=TP2)


def test_one_device_may_be_a_proc_folder_beside_stray_files(drift, tmp_path):
    write_ranks(tmp_path / "target", [PLAIN] * 2)
    write_tree(tmp_path / "golden/proc99", *PLAIN)
    (tmp_path / "target/launch.log").write_text("")

    result = visualize(drift, "target", "golden", "--rank_size 2 1 --tp 2 1 --pp 1 1")

    assert result.graph()[FC]["precision_index"] == 0
    assert visualize(drift, "golden/proc99", flags="--rank_size 1 --tp 1 --pp 1").graph()


def test_json_without_a_merge_warns_and_gives_a_database(drift, tmp_path):
    result = visualize(drift, write_tree(tmp_path / "run", *PLAIN), flags="--file_type json")

    assert "--file_type json needs --rank_size" in result.warnings


def test_a_build_lists_the_step_that_it_stores(drift, tmp_path):
    result = visualize(drift, write_ranks(tmp_path / "step3", [PLAIN] * 2), flags=TP2)

    assert result.config["step_list"] == "[3]"
    assert result.graph(step=3)


def test_recorded_groups_win_and_are_reported(drift, tmp_path):
    run = write_ranks(tmp_path / "run", [reducing([rank % 2, rank % 2 + 2]) for rank in range(4)])

    result = visualize(drift, run, flags="--rank_size 4 --tp 2 --pp 1")

    assert result.config["rank_list"] == "[0, 1]"
    assert "[0, 2] [1, 3], are used; --tp 2 and --order give [0, 1] [2, 3]" in result.warnings
    assert "TP groups of the target: [0, 2] [1, 3]." in result.job["summary"]["remarks"]


@pytest.mark.parametrize("later", [reducing([2, 3, 1]), PLAIN])
def test_groups_that_are_no_partition_lose_no_rank(drift, tmp_path, later):
    run = write_ranks(tmp_path / "run", [reducing([0, 1])] * 2 + [later] * 2)

    result = visualize(drift, run, flags="--rank_size 4 --tp 2 --pp 1")

    assert result.config["rank_list"] == "[0, 2]"
    assert "do not fit the flags; --tp 2" in result.warnings


def test_a_pipeline_follows_its_sends(drift, tmp_path):
    def stage(rank):
        send = call("Distributed.send.0.forward", forward([tensor()], kwargs={"dst": scalar(rank ^ 1)}))
        return [gpt(layer(0, rank + 1)), send]

    run = write_ranks(tmp_path / "run", map(stage, range(4)))
    result = visualize(drift, run, flags="--rank_size 4 --tp 1 --pp 2")

    assert norms_of_layers(result.graph(2)) == {layer_name(0): 3, layer_name(1): 4}


def test_a_send_that_names_its_peer_by_position_shows_the_pipeline_too(drift, tmp_path):
    def stage(rank):
        return [gpt(layer(0, rank + 1)), call("Distributed.send.0.forward", forward([tensor(), scalar(rank ^ 1)]))]

    result = visualize(drift, write_ranks(tmp_path / "run", map(stage, range(4))), flags="--rank_size 4 --tp 1 --pp 2")

    assert "PP groups of the target: [0, 1] [2, 3]." in result.job["summary"]["remarks"]


def test_a_pipeline_that_only_runs_forward_bears_the_flags_out(drift, tmp_path):
    send = call("Distributed.send.0.forward", forward([tensor()], kwargs={"dst": scalar(1)}))
    run = write_ranks(tmp_path / "run", [[gpt(layer(0, 1)), send], [gpt(layer(0, 2))]])

    assert not visualize(drift, run, flags=PP2).warnings
    assert "recorded, [0, 1], do not fit the flags; --pp 1" in visualize(drift, run, flags=TP2).warnings


def test_the_calls_that_each_rank_leaves_out_are_reported(drift, tmp_path):
    run = write_ranks(tmp_path / "run", [PLAIN] * 4, ops={"Torch.unlisted.0.forward": passing()})

    assert "left out of 3 more ranks" in visualize(drift, run, flags="--rank_size 4 --tp 4 --pp 1").warnings


def test_collections_are_joined_in_the_order_of_their_ranks(drift, tmp_path):
    run = write_ranks(tmp_path / "run", [apis("add", "mul")] * 8)

    graph = visualize(drift, run, flags="--rank_size 8 --tp 2 --pp 2").graph()

    collections = graph["Apis_Between_Modules_All_Ranks.0"]["sub_nodes"]
    assert collections == [f"Apis_Between_Modules_Rank{rank}.0" for rank in (0, 1, 4, 5)]
    assert [graph[name]["sub_nodes"][0] for name in collections] == [
        f"Torch.add{tag}.0.forward" for tag in ("", "_rank1", "_rank4", "_rank5")
    ]


def test_layers_at_the_top_are_numbered_by_their_forward_calls(drift, tmp_path):
    def stage(base):
        backwards = [call(layer_name(n, way="backward"), backward([tensor(base + n)])) for n in (1, 0)]
        return [layer(0, base), layer(1, base + 1), *backwards]

    graph = visualize(drift, write_ranks(tmp_path / "run", [stage(1), stage(3)]), flags=PP2).graph()

    ways = ("forward", "backward")
    assert norms_of_layers(graph, "DefaultModel") == {layer_name(n, way=way): n + 1 for n in range(4) for way in ways}


def test_layers_inside_a_moved_module_keep_their_numbers(drift, tmp_path):
    inner = "Module.0.head.layers.1.Linear.forward.0"
    head = call("Module.0.head.Head.forward.0", None, call(inner, passing()))
    run = write_ranks(tmp_path / "run", [[gpt(layer(0, 1))], [gpt(layer(0, 2), after=[head])]])

    assert visualize(drift, run, flags=PP2).graph()[head.name]["sub_nodes"] == [inner]


def test_every_call_of_a_later_stage_is_kept(drift, tmp_path):
    def stage(norm, *more):
        return [
            *apis("a", "b"),
            gpt(layer(0, norm), after=apis("shared")),
            call("optimizer", None, *apis("step")),
            *more,
        ]

    later = stage(2, *apis("lone"), call("clip_grad"), *apis("c", "d"))
    run = write_ranks(tmp_path / "run", [stage(1), later])

    result = visualize(drift, run, flags=PP2)

    assert not result.warnings
    kept = {name for name in result.graph() if name.startswith("Torch") and "_rank1" in name}
    assert kept == {f"Torch.{name}_rank1.0.forward" for name in ("a", "b", "shared", "step", "lone", "c", "d")}
    assert result.graph()["Torch.step_rank1.0.forward"]["up_node"] == "optimizer"
    assert visualize(drift, run, flags=f"{PP2} --complete").rows == result.rows


@pytest.fixture
def chunks(tmp_path):
    """Two stages with two chunks each. The last stage has a module of its own in each chunk."""

    def stage(number):
        def own(chunk, name):
            return [call(f"Module.{chunk}.{name}.Linear.forward.0", passing())] * number

        return [
            gpt(layer(0, 2 * c + number + 1, chunk=c), after=own(c, n), chunk=c) for c, n in enumerate(("a", "out"))
        ]

    return write_ranks(tmp_path / "run", [stage(0), stage(1)])


def test_a_merge_keeps_the_last_chunks_output_layer(drift, chunks):
    result = visualize(drift, chunks, flags=f"{PP2} --vpp 2")

    assert norms_of_layers(result.graph()) == {layer_name(n): n + 1 for n in range(4)}
    assert result.graph()[GPT]["sub_nodes"][-1] == "Module.0.out.Linear.forward.0"
    assert result.graph()["DefaultModel"]["sub_nodes"] == [GPT]
    assert not result.warnings


@pytest.mark.parametrize(("flag", "size"), [("", 1), ("--vpp 3", 3)])
def test_chunks_that_contradict_the_flag_are_reported(drift, chunks, flag, size):
    warnings = visualize(drift, chunks, flags=f"{PP2} {flag}").warnings

    assert warnings == f"target: --vpp is {size}, but the layers of {chunks}/rank0 lie in 2 model chunks"


def test_a_merge_leaves_a_layer_that_only_the_first_stage_has_its_own_output(drift, tmp_path):
    first = [gpt(layer(0, 3 * c + 1, chunk=c), layer(1, 3 * c + 2, chunk=c), chunk=c) for c in range(2)]
    last = [gpt(layer(0, 3 * c + 3, chunk=c), chunk=c) for c in range(2)]

    graph = visualize(drift, write_ranks(tmp_path / "run", [first, last]), flags=f"{PP2} --vpp 2").graph()

    assert [graph[layer_name(n)].statistics("output.0")[3] for n in range(6)] == [n + 1.5 for n in range(6)]


def test_layers_without_values_are_told_apart(drift, tmp_path):
    run = write_ranks(tmp_path / "run", [[gpt(call(layer_name(0)))]] * 2, task="structure")

    assert visualize(drift, run, flags=PP2).graph()[DECODER]["sub_nodes"] == [layer_name(0), layer_name(1)]


def test_layers_under_another_name_are_numbered_through_too(drift, tmp_path):
    name = "Module.0.decoder.blocks.0.Layer.forward.0"
    run = write_ranks(tmp_path / "run", [[gpt(call(name, passing(norm)))] for norm in (1, 2)])

    result = visualize(drift, run, flags=PP2)

    graph = result.graph()
    assert [graph[each].statistics("output.0")[3] for each in graph[DECODER]["sub_nodes"]] == [1, 2]
    assert graph[DECODER]["sub_nodes"] == [name, name.replace("blocks.0", "blocks.1")]
    assert not result.warnings


def test_a_wrapper_in_an_xor_dump_takes_the_last_stages_output(drift, tmp_path):
    def model(output, *layers):
        return [call(GPT, forward([xor_tensor(1)], [xor_tensor(output)]), *layers)]

    target = write_ranks(tmp_path / "target", [model(2, call(layer_name(0))), model(3, call(layer_name(0)))])
    golden = write_ranks(tmp_path / "golden", [model(3, call(layer_name(0)), call(layer_name(1)))])

    assert visualize(drift, target, golden, "--rank_size 2 1 --tp 1 1 --pp 2 1").graph()[GPT]["precision_index"] == 0


def test_a_pipeline_alone_judges_shapes(drift, tmp_path):
    wide = call(layer_name(0), forward([tensor(2)], [tensor(2.5, shape=[7])]))
    target = write_ranks(tmp_path / "target", [[gpt(layer(0, 1))], [gpt(wide)]])
    golden = write_ranks(tmp_path / "golden", [[gpt(layer(0, 1), layer(1, 2))]])

    graph = visualize(drift, target, golden, "--rank_size 2 1 --tp 1 1 --pp 2 1").graph()

    assert [graph[layer_name(n)]["precision_index"] for n in range(2)] == [0, 1]


@pytest.mark.parametrize("top", ["nan", "inf"])
@pytest.mark.parametrize(("bad_rank", "bad_chunk"), [(0, 0), (2, 0), (3, 0), (0, 1), (3, 1), (5, 2)])
def test_a_merge_shows_an_overflow_in_a_module_that_every_stage_has(drift, tmp_path, bad_rank, bad_chunk, top):
    def model(rank, chunk):
        op = forward([tensor()], [tensor(Max=float(top)) if (rank, chunk) == (bad_rank, bad_chunk) else tensor()])
        return gpt(
            layer(0, rank // 2, chunk=chunk), after=[call(f"Module.{chunk}.rope.Rope.forward.0", op)], chunk=chunk
        )

    run = write_ranks(tmp_path / "run", [[model(rank, chunk) for chunk in range(3)] for rank in range(6)])

    result = visualize(drift, run, flags="--rank_size 6 --tp 2 --pp 3 --vpp 3 -oc")

    node = result.graph()["Module.0.rope.Rope.forward.0"]
    assert (node.parameter("output.0")["Max"], node["overflow_level"]) == (top, "critical")


def test_a_merge_shows_a_nan_in_the_last_stages_tied_gradient(drift, tmp_path):
    name = "Module.0.embedding.Embedding.parameters_grad.0"

    def stage(leaf):
        return [call("Module.0.embedding.Embedding.backward.0", None, call(name, {"weight": [leaf]}))]

    run = write_ranks(tmp_path / "run", [stage(tensor()), stage(NAN)])

    assert visualize(drift, run, flags=PP2).graph()[name].parameter("weight")["Max"] == "nan"


def test_a_merge_keeps_a_wrappers_healthy_input_when_a_stage_passes_a_nan_on(drift, tmp_path):
    stages = [[call(GPT, forward([first], [NAN]), layer(0, n))] for n, first in enumerate((tensor(), NAN))]

    node = visualize(drift, write_ranks(tmp_path / "run", stages), flags=PP2).graph()[GPT]

    assert [node.parameter(place)["Max"] for place in ("input.0", "output.0")] == ["1.0", "nan"]


def test_slices_are_combined_and_replicas_left(drift, tmp_path):
    def rank(norm, **statistics):
        return [call(FC, forward([tensor(7.0)], [tensor(norm, **statistics)]))]

    run = write_ranks(tmp_path / "run", [rank(3.0), rank(4.0, Max=2.0, Mean=1.5)])
    node = visualize(drift, run, flags=TP2).graph()[FC]

    assert (node.statistics("input.0"), node.statistics("output.0")) == ((1, -1, 0.5, 7), (2, -1, 1, 5))
    assert node["parallel_merge_info"] == [
        "TP merge of ranks [0, 1]",
        "output.0 Max = max(1.0, 2.0) = 2.0",
        "output.0 Min = min(-1.0, -1.0) = -1.0",
        "output.0 Mean = (0.5 + 1.5) / 2 = 1.0",
        "output.0 Norm = sqrt(3.0^2 + 4.0^2) = 5.0",
    ]


def test_a_combined_norm_has_the_last_bit_that_python_gives_it(drift, tmp_path):
    norms = 11.839847737176486, 6.492240479446275
    run = write_ranks(tmp_path / "run", [[call(FC, forward([], [tensor(norm)]))] for norm in norms])

    assert visualize(drift, run, flags=TP2).graph()[FC].statistics("output.0")[3] == sum(n**2 for n in norms) ** 0.5


@pytest.mark.parametrize("name", [FC, "Distributed.all_reduce.0.forward"])
@pytest.mark.parametrize("top", ["nan", "inf"])
def test_an_overflow_on_another_rank_is_an_error(drift, tmp_path, name, top):
    def model(**statistics):
        op = forward([tensor()], [tensor(Mean=None, Norm=None, **statistics)])
        return [call(GPT, passing(), call(name, op))]

    target = write_ranks(tmp_path / "target", [model(), model(Max=float(top))])
    result = visualize(
        drift, target, write_ranks(tmp_path / "golden", [model()]), "--rank_size 2 1 --tp 2 1 --pp 1 1 -oc"
    )

    node = result.graph()[name]
    assert (node.parameter("output.0")["Max"], node["precision_index"], node["overflow_level"]) == (top, 1, "critical")
    assert not result.warnings


def test_a_call_that_only_another_slice_made_is_kept(drift, tmp_path):
    run = write_ranks(tmp_path / "run", [PLAIN, [call(FC, passing(), *apis("clamp"))]])

    assert visualize(drift, run, flags=TP2).graph()[FC]["sub_nodes"] == ["Torch.clamp_rank1.0.forward"]


def test_a_merge_matches_across_frameworks(drift, tmp_path):
    cell, op = "Cell.fc.Linear.forward.0", forward([mindspore_tensor()], [mindspore_tensor()])
    write_ranks(tmp_path / "ms", [[call(cell, op, call("Mint.add.3.forward", op))]] * 2, framework="mindspore")
    write_ranks(tmp_path / "pt", [[call(FC, passing(), *apis("add"))]])

    graph = visualize(drift, "ms", "pt", "--rank_size 2 1 --tp 2 1 --pp 1 1").graph()

    assert graph["Mint.add.3.forward"]["matched_node_link"] == ["DefaultModel", FC, "Torch.add.0.forward"]
    assert graph[cell]["precision_index"] == 0


def test_a_pipeline_compares_checksums(drift, tmp_path):
    def summed(number, norm, md5):
        return call(layer_name(number), forward([tensor(norm, md5="00000001")], [tensor(norm, md5=md5)]))

    target = write_ranks(tmp_path / "target", [[gpt(summed(0, 1, "0000000a"))], [gpt(summed(0, 2, "0000000b"))]])
    golden = write_ranks(tmp_path / "golden", [[gpt(summed(0, 1, "0000000a"), summed(1, 2, "0000000c"))]])

    graph = visualize(drift, target, golden, "--rank_size 2 1 --tp 1 1 --pp 2 1").graph()

    assert [graph[layer_name(n)]["precision_index"] for n in range(2)] == [0, 1]
    dump = drift.outputs(*arguments(target, flags=f"{PP2} --file_type json"))[1]
    assert json.loads(dump.read_text())["data"][layer_name(1)]["output"][0]["md5"] == "0000000b"


def test_a_moved_layer_reads_the_tensors_of_its_own_rank(drift, tmp_path):
    def stored(folder, number, norm):
        places = (f"{layer_name(number)}.{place}.0" for place in ("input", "output"))
        leaves = [[saved(folder, place, [1.0, norm]) | {"Norm": norm}] for place in places]
        return call(layer_name(number), forward(*leaves))

    for rank in range(2):
        folder = tmp_path / f"target/rank{rank}"
        write_tree(folder, gpt(stored(folder, 0, rank + 2.0)), task="tensor")
    folder = tmp_path / "golden/rank0"
    write_tree(folder, gpt(stored(folder, 0, 2.0), stored(folder, 1, 3.0)), task="tensor")

    graph = visualize(drift, "target", "golden", "--rank_size 2 1 --tp 1 1 --pp 2 1").graph()

    assert [graph[layer_name(n)].parameter("output.0")["MaxAbsErr"] for n in range(2)] == ["0.0", "0.0"]


def test_a_merged_dump_gives_the_merged_graph_again(drift, tmp_path):
    def rank(number):
        def part(base):
            return tensor(base + number, layout="x")

        op = forward([part(1), scalar(3)], [[part(2), None]], kwargs={"mask": part(3)}, parameters={"weight": part(4)})
        gradients = call("Module.0.decoder.layers.0.Layer.parameters_grad.0", {"weight": [part(5)]})
        inner = call(layer_name(0, way="backward"), backward([part(6)], [part(7)]), gradients)
        outer = call("Module.0.decoder.Block.backward.0", backward([part(8)], [tensor()]), inner)
        model = gpt(call(layer_name(0), op))
        model.op = forward([tensor()], [part(9)])
        return [*apis("a", "b"), model, *apis("lone"), call("Module.0.GPT.backward.0", None, outer)]

    run = write_ranks(tmp_path / "step2", map(rank, range(4)), stacks={layer_name(0): [frame()]})
    flags = "--rank_size 4 --tp 2 --pp 2"
    files = drift.outputs(*arguments(run, flags=f"{flags} --file_type json"))
    merged, again = visualize(drift, run, flags=flags).graph(step=2), visualize(drift, files[0].parent).graph()

    assert files == [tmp_path / "out/step2/rank0" / f"{name}.json" for name in ("construct", "dump", "stack")]
    columns = ("node_name", "up_node", "input_data", "output_data")
    assert [[node[c] for c in columns] for node in again.values()] == [
        [node[c] for c in columns] for node in merged.values()
    ]
    op = json.loads(files[1].read_text())["data"][layer_name(1)]
    assert op["parameters"]["weight"] == tensor(math.hypot(6, 7), layout="x")
    assert (op["input_args"][1], list(op)[-1]) == (scalar(3), "parallel_merge_info")


def test_a_merged_dump_replaces_no_dump(drift, tmp_path):
    dump = write_ranks(tmp_path / "out/step0", [PLAIN] * 2) / "rank0/dump.json"
    before = dump.read_bytes()

    assert "replaces no dump" in drift(*arguments("out", flags=f"{TP2} --file_type json"), status=1).stderr
    assert dump.read_bytes() == before
