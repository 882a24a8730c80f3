"""Write SmolLM2's published weights as a GGUF file with 8-bit matrices: convert.py FOLDER FILE."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - teaches numpy the weights' type
import numpy as np
from safetensors.numpy import load_file

EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0


def describe_model(writer, config):
    settings = {
        writer.add_block_count: "num_hidden_layers",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_layer_norm_rms_eps: "rms_norm_eps",
        writer.add_rope_freq_base: "rope_theta",
        writer.add_bos_token_id: "bos_token_id",
        writer.add_eos_token_id: "eos_token_id",
    }
    for add, key in settings.items():
        add(config[key])


def describe_tokenizer(writer, tokenizer):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_add_bos_token(False)


def interleaved(matrix, head_size):
    """The published layout rotates a head's first half against its second; llama.cpp rotates neighbouring rows."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    return matrix[np.concatenate([start + within_head for start in range(0, len(matrix), head_size)])]


def add_weights(writer, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for published, stored in weights.items():
        name, tensor = names.get_name(published, try_suffixes=[".weight"]), stored.astype(np.float32)
        if "q_proj" in published or "k_proj" in published:
            tensor = interleaved(tensor, config["hidden_size"] // config["num_attention_heads"])
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, EIGHT_BIT), raw_dtype=EIGHT_BIT)


def convert(folder, file):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(file, "llama")
    describe_model(writer, config)
    describe_tokenizer(writer, json.loads((folder / "tokenizer.json").read_text()))
    add_weights(writer, config, load_file(folder / "model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
