# Copy this to .github/workflows/. docs/ci.md has the goal file and the settings that it needs.
name: supervisor

on:
  workflow_dispatch:
    inputs:
      goal:
        description: What to achieve, in place of the goal in goal.yaml

permissions:
  contents: write
  pull-requests: write

concurrency: supervisor

jobs:
  work:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false  # the agent can read the repository

      - name: Install
        env:
          SOURCE: ${{ vars.SUPERVISOR_SOURCE }}
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy bubblewrap socat tinyproxy-bin
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0  # or Ubuntu forbids the sandbox
          pipx install "loop-supervisor @ git+${SOURCE:?Set the variable SUPERVISOR_SOURCE to the URL of supervisor}"
          npm install --global @anthropic-ai/claude-code

      - name: Set up git
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git config --global user.name 'github-actions[bot]'
          git config --global user.email '41898282+github-actions[bot]@users.noreply.github.com'
          gh auth setup-git

      - name: Work on the goal
        timeout-minutes: 300  # under the job's limit, so that the next steps still run
        env: &secrets
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GH_TOKEN: ${{ github.token }}
          GOAL: ${{ inputs.goal }}
          SUPERVISOR_SANDBOX: required  # it keeps GH_TOKEN from the agent
        run: |
          echo "::stop-commands::$(cat /proc/sys/kernel/random/uuid)"  # the runner must not obey the agent's output
          exec supervisor start goal.yaml ${GOAL:+--goal "$GOAL"} --json 2>&1 >"$RUNNER_TEMP/run.json"

      # GitHub may refuse the push, as it does of any change to .github/workflows with the job's token.
      - name: Bundle unfinished work
        if: failure() || cancelled()
        env: *secrets  # supervisor keeps out of a branch only the secrets that it knows
        run: |
          touch "$RUNNER_TEMP/branches"
          for run in $(supervisor runs --json | jq -r '.[] | select(.status != "succeeded") | .id'); do
            supervisor runs cancel "$run" | tee -a "$GITHUB_STEP_SUMMARY"
            supervisor runs branches "$run" | sed 's|^|refs/heads/|' >>"$RUNNER_TEMP/branches"
          done
          mapfile -t branches <"$RUNNER_TEMP/branches"
          if [ -n "$(git rev-list -1 "${branches[@]}" --not --remotes)" ]; then
            git bundle create "$RUNNER_TEMP/work.bundle" "${branches[@]}" --not --remotes
          fi

      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: run
          path: |
            ${{ runner.temp }}/run.json
            ${{ runner.temp }}/work.bundle

      - name: Push unfinished work
        if: failure() || cancelled()
        env:
          GH_TOKEN: ${{ github.token }}
        run: xargs -r -d '\n' git push origin <"$RUNNER_TEMP/branches"
