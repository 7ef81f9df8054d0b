#!/bin/sh
# Installs the coding agents and MCP servers that the integration tests drive, into
# $ORCHESTRA_TEST_CLIENTS or .venv/clients. It needs npm; without it, those tests skip.
set -eu
folder="${ORCHESTRA_TEST_CLIENTS:-$(dirname "$0")/../.venv/clients}"
clients="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5
@modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31"

[ "$(cat "$folder/installed" 2>/dev/null)" != "$clients" ] || exit 0
if ! command -v npm >/dev/null; then
    echo "Tests that drive coding agents will skip until you install npm." >&2
    exit 0
fi
mkdir -p "$folder"
# Each client's binary comes in a package for this platform, so no install script has to run.
# shellcheck disable=SC2086
npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel error $clients
echo "$clients" >"$folder/installed"
