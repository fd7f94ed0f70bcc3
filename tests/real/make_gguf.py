"""Download SmolLM2-135M-Instruct and write it as one Q8_0 GGUF file.

Usage: make_gguf.py OUTPUT.gguf
Needs: gguf numpy safetensors ml_dtypes huggingface_hub (no torch).
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (importing it gives numpy the bfloat16 type)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def pair_rotary_rows(matrix, heads):
    """Rotary partners are half a head apart in the source; llama.cpp wants them adjacent."""
    rows = np.arange(len(matrix)).reshape(heads, 2, -1)
    return matrix[rows.transpose(0, 2, 1).ravel()]


def add_shape(out, config):
    out.add_name(REPO.split("/")[1])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)
    out.add_vocab_size(config["vocab_size"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(float(config["rope_theta"]))
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(out, tokenizer, settings):
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(ids[settings["bos_token"]])
    out.add_eos_token_id(ids[settings["eos_token"]])
    out.add_pad_token_id(ids[settings["pad_token"]])
    out.add_unk_token_id(ids[settings["unk_token"]])
    out.add_add_bos_token(False)
    out.add_chat_template(settings["chat_template"])


def add_weights(out, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, tensor in sorted(weights.items()):
        tensor = tensor.astype(np.float32)
        if ".q_proj." in source:
            tensor = pair_rotary_rows(tensor, config["num_attention_heads"])
        elif ".k_proj." in source:
            tensor = pair_rotary_rows(tensor, config["num_key_value_heads"])
        name = names.get_name(source, try_suffixes=(".weight",))
        if tensor.ndim == 1:  # norm weights stay float32
            out.add_tensor(name, tensor)
        else:
            out.add_tensor(name, gguf.quantize(tensor, Q8_0), raw_dtype=Q8_0)


def main(target):
    partial = target.with_name(target.name + ".part")
    out = gguf.GGUFWriter(partial, "llama")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        for name in FILES:  # by name, since a mirror may not be able to list a repository
            hf_hub_download(REPO, name, local_dir=scratch)
        folder = Path(scratch)
        config, tokenizer, settings = (json.loads((folder / f).read_bytes()) for f in FILES[:3])
        add_shape(out, config)
        add_tokenizer(out, tokenizer, settings)
        add_weights(out, config, load_file(folder / FILES[3]))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    partial.replace(target)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
