# Gates a pull request on the agent's results. Copy it to .github/workflows/evals.yml.
#
# The baseline is the run of the latest push to main, kept as an artifact. Both sides repeat each
# case five times, so that the gate can tell one broken case from an unlucky one among up to 25.
# Up to 102 cases need --repeat 6, and up to 409 need 7. A case with `mustPass` fails the job on a
# single failed trial. settle.yml is a cheaper check.
name: Evals

on:
  push:
    branches: [main]
  pull_request:

permissions:
  actions: read
  contents: read

env:
  CANDIDATE_BASE_URL: ${{ vars.CANDIDATE_BASE_URL }}
  CANDIDATE_MODEL_NAME: ${{ vars.CANDIDATE_MODEL_NAME }}
  JUDGE_BASE_URL: ${{ vars.JUDGE_BASE_URL }}
  JUDGE_MODEL_NAME: ${{ vars.JUDGE_MODEL_NAME }}

jobs:
  evals:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: astral-sh/setup-uv@v6
      - name: Install dsh-evals and the agent's sandbox
        env:
          # The git URL of dsh-evals, with @<commit> to pin it.
          SOURCE: ${{ vars.DSH_EVALS_GIT_URL }}
        run: |
          uv tool install "git+$SOURCE"
          sudo apt-get update -qq && sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      - name: Prove the cases, at no cost
        run: dsh-evals rehearse

      - name: Fetch the baseline from main
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          id=$(gh run list --workflow evals.yml --branch main --event push --status success \
            --limit 1 --json databaseId --jq '.[0].databaseId')
          gh run download "$id" --name run --dir runs/baseline

      - name: Examine the agent
        env:
          CANDIDATE_API_KEY: ${{ secrets.CANDIDATE_API_KEY }}
          JUDGE_API_KEY: ${{ secrets.JUDGE_API_KEY }}
          NUMBER: ${{ github.event.number }}
        run: |
          if [ "$GITHUB_EVENT_NAME" = pull_request ]; then
            dsh-evals e2e --repeat 5 --out runs/new --baseline runs/baseline \
              --label "pull request $NUMBER"
          else
            # On main, failed trials are part of the record; only errors and `mustPass` fail the job.
            dsh-evals e2e --repeat 5 --out runs/new --min-pass-rate 0 --label main
          fi

      - if: ${{ !cancelled() && hashFiles('runs/new/summary.md') != '' }}
        run: cat runs/new/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: run, path: runs/new}
