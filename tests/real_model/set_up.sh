#!/bin/sh
# Installs llama.cpp and a 135M-parameter model under .cache/real-model, for `make test-model`. Needs micromamba.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$here/../../.cache/real-model"
cd "$here/../../.cache/real-model"

if [ ! -x llama/bin/llama-server ]; then
    command -v micromamba >/dev/null || { echo "Install micromamba first: it fetches llama.cpp." >&2; exit 1; }
    micromamba create -y -p "$PWD/llama" -c conda-forge 'llama.cpp=9222=cpu*'
fi
if [ ! -f model.gguf ]; then
    python3 -m venv venv
    venv/bin/pip install -q huggingface_hub gguf numpy safetensors ml_dtypes
    venv/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json model.safetensors tokenizer.json --local-dir smol
    venv/bin/python "$here/convert.py" smol model.gguf.part
    mv model.gguf.part model.gguf
fi
