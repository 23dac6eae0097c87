"""Tiny models of the transformers library, with random weights."""

import torch
import transformers

VOCABULARY, WIDTH = 96, 64
SIZES = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
GATED = SIZES | {"intermediate_size": 96, "num_key_value_heads": 2, "pad_token_id": None}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
ARCHITECTURES = {
    "llama": ("llama", GATED),
    "llama-eager": ("llama", GATED | {"attn_implementation": "eager"}),
    "llama-tied": ("llama", GATED | {"tie_word_embeddings": True}),
    "gpt2": ("gpt2", SIZES | NO_DROPOUT),
    "gemma2": ("gemma2", GATED | {"head_dim": 16, "attn_implementation": "eager"}),
    "qwen3": ("qwen3", GATED | {"head_dim": 16}),
    "mixtral": ("mixtral", GATED | {"num_local_experts": 4}),
    "opt": ("opt", SIZES | {"ffn_dim": 96, "word_embed_proj_dim": WIDTH, "dropout": 0}),
    "bloom": ("bloom", SIZES),
    "neox": ("gpt_neox", SIZES | {"intermediate_size": 96}),
    "bert": (
        "bert",
        SIZES
        | {"intermediate_size": 96, "is_decoder": True, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
    ),
    "mamba": ("mamba", {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
}


def build(name):
    kind, settings = ARCHITECTURES[name.removesuffix("-lora")]
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **settings))
    if name.endswith("-lora"):
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj", "down_proj"]))
    return model.train()


class Stage(torch.nn.Module):
    """Half of a Llama, which counts its layers from 0 as hand-cut stages do."""

    def __init__(self, model, index):
        super().__init__()
        self.embed_tokens = None if index else model.model.embed_tokens
        self.rotary_emb = model.model.rotary_emb
        self.layers = torch.nn.ModuleList([model.model.layers[index]])
        self.norm, self.lm_head = (model.model.norm, model.lm_head) if index else (None, None)

    def forward(self, x):
        x = self.embed_tokens(x) if self.embed_tokens else x
        angles = self.rotary_emb(x, torch.arange(x.shape[1])[None])
        for layer in self.layers:
            x = layer(x, position_embeddings=angles)
        return self.lm_head(self.norm(x)) if self.lm_head else x
