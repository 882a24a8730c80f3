#!/bin/sh
# Installs the coding agents under .cache/agents, then runs a command where loopback is the only network.
# With no arguments, the command is their test suite. Needs Linux, Node 20 or newer, unshare and ip.
set -eu
cd "$(dirname "$0")/../.."

packages="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5"
packages="$packages @qwen-code/qwen-code@0.15.10" # speaks ACP, and is no preset
packages=${TEST_AGENT_PACKAGES:-$packages}
if [ "$(cat .cache/agents/installed 2>/dev/null)" != "$packages" ]; then
    mkdir -p .cache/agents
    # shellcheck disable=SC2086
    npm install --prefix .cache/agents --no-audit --no-fund $packages
    echo "$packages" >.cache/agents/installed
fi
npm list --prefix .cache/agents

# Not /dev/shm, which Codex's read-only sandbox hides, nor /tmp, where Codex will not keep its helpers.
export PYTEST_DEBUG_TEMPROOT=/var/tmp
[ $# -gt 0 ] || set -- .venv/bin/pytest -v -m real_agents tests/real_agents
exec unshare --map-root-user --net sh -c 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"' sh "$@"
