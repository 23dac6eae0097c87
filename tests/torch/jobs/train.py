"""A small training script in many styles. It knows nothing of drift, and writes a digest of how it ended."""

import argparse
import hashlib
import os
import tempfile

import faults
import models
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

BATCH, LENGTH = 4, 16


def parse(words=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("--style", default="plain")
    parser.add_argument("--model", default="llama")
    parser.add_argument("--dtype", default="fp32", choices=["fp32", "bf16", "autocast"])
    parser.add_argument("--fault", default="")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--digest")
    return parser.parse_args(words)


def batch_of(args, step):
    tokens = torch.randint(1, models.VOCABULARY, (BATCH, LENGTH), generator=torch.Generator().manual_seed(step))
    if args.style.startswith("padded"):
        for row in range(1, BATCH):
            tokens[row, -3 * row :] = 0
    return faults.spoil_batch(args.fault, tokens)


def own_rows(tokens):
    return tokens.chunk(dist.get_world_size())[dist.get_rank()]


def loss_of(x, tokens, reduction="mean"):
    return F.cross_entropy(x[:, :-1].flatten(0, 1).float(), tokens[:, 1:].ravel(), ignore_index=0, reduction=reduction)


def make_optimizer(args, parameters):
    return torch.optim.AdamW([p for p in parameters if p.requires_grad], **faults.optimizer_settings(args.fault))


def fully_shard(model, dtype):
    try:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    except ImportError:
        from torch.distributed._composable.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.model.layers, model]:
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=dtype))


def tensor_parallel(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.model.layers:
        plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
        plan |= {f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
        parallelize_module(
            layer, mesh, plan | {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": RowwiseParallel()}
        )


def wrap(args, model):
    if args.style == "ddp":
        return DistributedDataParallel(model)
    if args.style == "fsdp2":
        fully_shard(model, torch.bfloat16 if args.dtype == "bf16" else None)
    elif args.style == "tp":
        tensor_parallel(model)
    elif args.style in ("checkpoint", "reentrant"):
        model.gradient_checkpointing_enable({"use_reentrant": args.style == "reentrant"})
    elif args.style in ("compile", "inductor"):
        if torch.__version__ < "2.6":  # It cannot compile the masks that transformers makes for fused attention.
            model.set_attn_implementation("eager")
        return torch.compile(model, backend="aot_eager" if args.style == "compile" else "inductor")
    elif args.style == "compile-parts":
        for layer in model.model.layers:
            layer.mlp.compile(backend="aot_eager")
    return model


def parts_of(args, tokens):
    if args.style in ("ddp", "fsdp2", "by-hand"):
        return [own_rows(tokens)]
    if args.style == "padded-one-by-one":
        return [row[row != 0][None] for row in tokens.flip(0)]
    return list(tokens.chunk(2)) if args.style == "accumulate" else [tokens]


def run_loop(args, model):
    model = wrap(args, model)
    faults.spoil_wrapped(args.fault, model)
    optimizer = make_optimizer(args, model.parameters())
    for step in range(args.steps):
        whole = batch_of(args, step)
        parts = parts_of(args, whole)
        for tokens in parts:
            with torch.autocast("cpu", torch.bfloat16, enabled=args.dtype == "autocast"):
                logits = model(input_ids=tokens, use_cache=False).logits
            if args.style.startswith("padded") and args.fault != "mean-of-means":
                loss = loss_of(logits, tokens, "sum") / (whole[:, 1:] != 0).sum()
            else:
                loss = loss_of(logits, faults.spoil_labels(args.fault, tokens)) / (
                    1 if args.fault == "undivided" else len(parts)
                )
            loss.backward()
        for parameter in model.parameters() if args.style == "by-hand" else ():
            dist.all_reduce(parameter.grad)
            if args.fault != "summed":
                parameter.grad /= dist.get_world_size()
        faults.spoil_gradients(args.fault, model)
        if args.fault != "no-step":
            optimizer.step()
        if args.fault != "no-zero":
            optimizer.zero_grad()
    return model


def run_trainer(args, model):
    import transformers

    # Trainer divides by the number of labels, although the first one is never predicted.
    rows = [
        {"input_ids": row, "labels": row.index_fill(0, torch.tensor(0), -100)}
        for step in range(args.steps)
        for row in batch_of(args, step)
    ]

    class InOrder(transformers.Trainer):
        def _get_train_sampler(self, *_):
            return torch.utils.data.SequentialSampler(rows)

    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=args.steps, use_cpu=True,
            bf16=args.dtype == "bf16", max_grad_norm=0.01 if args.fault == "clipped" else 1000, report_to=[],
            save_strategy="no", lr_scheduler_type="constant", disable_tqdm=True, logging_strategy="no",
        )  # fmt: skip
        InOrder(
            model, settings, train_dataset=rows, optimizers=(make_optimizer(args, model.parameters()), None)
        ).train()
    return model


def run_pipeline(args, model):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

    rank = dist.get_rank()
    part = models.Stage(model, rank)
    example = torch.zeros(2, LENGTH, models.WIDTH, dtype=model.dtype) if rank else batch_of(args, 0)[:2]
    needs_example = torch.__version__ < "2.6"
    examples = {"input_args": example} | (
        {} if rank else {"output_args": part.embed_tokens.weight.new_zeros(2, LENGTH, models.WIDTH)}
    )
    stage = PipelineStage(part, rank, 2, torch.device("cpu"), **(examples if needs_example else {}))
    scaling = {} if torch.__version__ < "2.7" else {"scale_grads": False}
    kind = ScheduleGPipe if needs_example else Schedule1F1B  # The older 1F1B hangs on gloo.
    schedule = kind(stage, 2, loss_fn=lambda logits, tokens: loss_of(logits, tokens) / 2, **scaling)
    optimizer = make_optimizer(args, part.parameters())
    for step in range(args.steps):
        tokens = batch_of(args, step)
        schedule.step(target=tokens) if rank else schedule.step(tokens)
        optimizer.step()
        optimizer.zero_grad()
    return part


def run_generate(args, model):
    """The tokens are forced, since a near tie between two of them may fall either way in 16 bits."""
    tokens = batch_of(args, 0)
    if args.style == "one-pass":
        with torch.no_grad():
            return model.eval()(input_ids=tokens[:, :-1], use_cache=False).logits
    output = model.eval().generate(
        tokens[:, :-4], max_new_tokens=4, do_sample=False, pad_token_id=0, eos_token_id=None, output_logits=True,
        return_dict_in_generate=True, prefix_allowed_tokens_fn=lambda row, so_far: [int(tokens[row, len(so_far)])],
    )  # fmt: skip
    return torch.stack(output.logits)


def digest_of(result):
    tensors = [result] if torch.is_tensor(result) else list(result.parameters())
    digest = hashlib.sha256(torch.get_rng_state().numpy().tobytes())
    for tensor in tensors:
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        digest.update(local.detach().float().numpy().tobytes())
    return digest.hexdigest()


def main(words=None):
    args = parse(words)
    if "RANK" in os.environ:
        address = os.environ.get("RENDEZVOUS", "env://")
        dist.init_process_group("gloo", address, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
    torch.manual_seed(0)
    model = models.build(args.model)
    if args.dtype == "bf16" and args.style not in ("trainer", "fsdp2"):
        for parameter in model.parameters():
            parameter.data = parameter.data.bfloat16()
    faults.spoil_model(args.fault, model)
    runs = {"trainer": run_trainer, "pipeline": run_pipeline, "generate": run_generate, "one-pass": run_generate}
    result = runs.get(args.style, run_loop)(args, model)
    if args.digest:
        with open(f"{args.digest}.{os.environ.get('RANK', 0)}", "w") as file:
            file.write(digest_of(result))
    if dist.is_initialized():
        dist.barrier()


if __name__ == "__main__":
    main()
