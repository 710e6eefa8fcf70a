"""Turns a Llama-shaped checkpoint with a SmolLM tokenizer into GGUF: to_gguf.py FOLDER OUT."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy as np
from safetensors.numpy import load_file

SHAPE = {
    "add_block_count": "num_hidden_layers",
    "add_context_length": "max_position_embeddings",
    "add_embedding_length": "hidden_size",
    "add_feed_forward_length": "intermediate_size",
    "add_head_count": "num_attention_heads",
    "add_head_count_kv": "num_key_value_heads",
    "add_layer_norm_rms_eps": "rms_norm_eps",
    "add_rope_freq_base": "rope_theta",
    "add_bos_token_id": "bos_token_id",
    "add_eos_token_id": "eos_token_id",
}


def add_tokenizer(out: gguf.GGUFWriter, tokenizer: Any, template: str) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    control = {added["content"] for added in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens])
    out.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]])
    out.add_add_bos_token(False)
    out.add_chat_template(template)


def interleave(weights: np.ndarray, head_size: int) -> np.ndarray:
    """The checkpoint keeps a head's two rotary halves apart; llama.cpp wants them in pairs."""
    rows = np.arange(len(weights)).reshape(-1, 2, head_size // 2)
    return weights[rows.transpose(0, 2, 1).ravel()]


def convert(folder: Path, target: Path) -> None:
    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    head_size = config["hidden_size"] // config["num_attention_heads"]
    out = gguf.GGUFWriter(target, "llama")
    for method, key in SHAPE.items():
        getattr(out, method)(config[key])
    out.add_rope_dimension_count(head_size)
    add_tokenizer(out, tokenizer, chat["chat_template"])

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        weights = weights.astype(np.float32 if weights.ndim == 1 else np.float16)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave(weights, head_size)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    for write in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close):
        write()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
