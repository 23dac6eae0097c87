"""Pairs of jobs that are healthy, and faults with what should be blamed. The labels are model-labelled."""

from typing import NamedTuple

from recorded_jobs import Job

STYLES = ("trainer", "ddp", "fsdp2", "tp", "pipeline", "compile", "checkpoint", "reentrant", "generate", "accumulate")
ARCHITECTURES = ("llama", "gpt2", "gemma2", "qwen3", "mixtral", "opt", "bloom", "neox", "bert", "mamba")

UNEDITED = [Job(style, dtype) for style in STYLES for dtype in ("fp32", "bf16")]
UNEDITED += [Job("trainer", dtype, model="llama-lora") for dtype in ("fp32", "bf16")]
HEALTHY = [  # Beside those.
    *(Job(dtype="bf16", model=model) for model in ARCHITECTURES),
    *(Job("accumulate", model=model) for model in ARCHITECTURES[1:]),
    Job(dtype="autocast"),
    Job("by-hand"),
    Job("compile-parts"),
    Job(model="llama-eager"),
    Job("ddp", "bf16", model="llama-eager"),
    Job("padded-one-by-one"),
    Job("padded-one-by-one", "bf16"),
    Job(fault="foreign"),
]


def golden_of(job):
    """One plain process in float32."""
    style = "one-pass" if job.style == "generate" else "padded" if job.style.startswith("padded") else "plain"
    return Job(style, model=job.model.removesuffix("-eager"))


class Fault(NamedTuple):
    job: Job
    module: str = ""  # The suspect lies in this module,
    source: str = ""  # or its line of code holds this text.
    rank: int = 0
    step: int = 0

    def is_named_by(self, suspect):
        in_module = self.module and f"{suspect['module']}.".startswith(f"{self.module}.")
        on_line = self.source and self.source in suspect["source"]
        return bool(in_module or on_line) and (suspect["rank"], suspect["step"]) == (self.rank, self.step)


FIRST, LAST = "model.layers.0", "model.layers.1"
FAULTS = [
    Fault(Job("plain", "bf16", "rolled"), source="x.roll"),
    Fault(Job("ddp", "fp32", "rolled"), source="x.roll"),
    Fault(Job("plain", "bf16", "lost-token"), f"{LAST}.mlp.down_proj"),
    Fault(Job("accumulate", "bf16", "lost-token"), f"{LAST}.mlp.down_proj"),
    Fault(Job("fsdp2", "bf16", "halves-swapped"), f"{FIRST}.post_attention_layernorm"),
    Fault(Job("trainer", "bf16", "scaled"), source="x * 1.2"),
    Fault(Job("tp", "fp32", "scaled"), source="x * 1.2"),
    Fault(Job("pipeline", "bf16", "scaled"), source="x * 1.2", rank=1),
    Fault(Job("ddp", "bf16", "one-rank"), source="x * 1.2", rank=1),
    Fault(Job("checkpoint", "bf16", "gelu"), f"{FIRST}.mlp.act_fn"),
    Fault(Job("compile-parts", "fp32", "gelu"), f"{FIRST}.mlp"),
    Fault(Job("fsdp2", "fp32", "attention-scale"), f"{LAST}.self_attn"),
    Fault(Job("plain", "bf16", "epsilon"), f"{LAST}.input_layernorm"),
    Fault(Job("ddp", "fp32", "epsilon"), f"{LAST}.input_layernorm"),
    Fault(Job("tp", "bf16", "not-causal"), f"{LAST}.self_attn"),
    Fault(Job("trainer", "fp32", "rope-base"), "model.rotary_emb"),
    Fault(Job("plain", "bf16", "rope-sign"), f"{FIRST}.self_attn"),
    Fault(Job("pipeline", "fp32", "embedding-scale"), source="8**0.5"),
    Fault(Job("accumulate", "fp32", "cast"), source="x.bfloat16()"),
    Fault(Job("ddp", "bf16", "nan"), source="x.log()"),
    Fault(Job("reentrant", "bf16", "halved-backward"), source="gradient * 0.5"),
    Fault(Job("fsdp2", "fp32", "halved-backward"), source="gradient * 0.5"),
    Fault(Job("plain", "bf16", "detached"), f"{LAST}.self_attn.v_proj"),
    Fault(Job("trainer", "bf16", "frozen"), f"{FIRST}.mlp.up_proj"),
    Fault(Job("compile", "bf16", "transposed"), f"{LAST}.self_attn.o_proj"),
    Fault(Job("plain", "bf16", "untied", "llama-tied"), "lm_head"),
    Fault(Job("checkpoint", "fp32", "dropout"), f"{LAST}.self_attn"),
    Fault(Job("trainer", "fp32", "lora-scale", "llama-lora"), f"{LAST}.mlp.down_proj"),
    Fault(Job("ddp", "bf16", "weight-gradient"), f"{LAST}.mlp.up_proj"),
    Fault(Job("plain", "fp32", "foreign-wrong"), f"{LAST}.mlp.act_fn"),
    Fault(Job("generate", "bf16", "scaled"), source="x * 1.2"),
    Fault(Job("fsdp2", "bf16", "swapped-shards"), f"{LAST}.mlp.up_proj"),
    Fault(Job("tp", "fp32", "swapped-shards"), f"{LAST}.mlp.up_proj"),
    Fault(Job("ddp", "bf16", "no-sync"), source="loss.backward()"),
    Fault(Job("tp", "bf16", "unreduced"), f"{FIRST}.mlp.down_proj"),
    Fault(Job("plain", "bf16", "other-token"), "model.embed_tokens"),
    Fault(Job("ddp", "fp32", "same-data"), "model.embed_tokens", rank=1),
    Fault(Job("plain", "bf16", "shifted-labels"), source="cross_entropy"),
    Fault(Job("accumulate", "bf16", "undivided"), source="loss.backward()"),
    Fault(Job("padded-one-by-one", "fp32", "mean-of-means"), source="cross_entropy"),
    Fault(Job("by-hand", "bf16", "summed"), source="all_reduce"),
    Fault(Job("ddp", "bf16", "divided-twice"), source="div_(2)"),
    Fault(Job("trainer", "bf16", "clipped"), source="clip_grad"),
    Fault(Job("plain", "bf16", "no-zero"), source="loss.backward()", step=1),
    Fault(Job("plain", "fp32", "no-step"), source="loss.backward()"),
    Fault(Job("fsdp2", "bf16", "rate"), "model.embed_tokens"),
    Fault(Job("plain", "bf16", "decay"), "model.embed_tokens"),
]
