# Splits a large suite over four machines, and gates on the merged run.
name: Sharded evals

on: workflow_dispatch

permissions:
  contents: read

env:
  # The git URL of dsh-evals, with @<commit> to pin it.
  SOURCE: ${{ vars.DSH_EVALS_GIT_URL }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: astral-sh/setup-uv@v6
      - run: |
          uv tool install "git+$SOURCE"
          sudo apt-get update -qq && sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run one shard
        env:
          CANDIDATE_BASE_URL: ${{ vars.CANDIDATE_BASE_URL }}
          CANDIDATE_MODEL_NAME: ${{ vars.CANDIDATE_MODEL_NAME }}
          CANDIDATE_API_KEY: ${{ secrets.CANDIDATE_API_KEY }}
          JUDGE_BASE_URL: ${{ vars.JUDGE_BASE_URL }}
          JUDGE_MODEL_NAME: ${{ vars.JUDGE_MODEL_NAME }}
          JUDGE_API_KEY: ${{ secrets.JUDGE_API_KEY }}
          INDEX: ${{ matrix.index }}
        # Exit 1 means that a trial failed, which is for the merged run to judge.
        run: dsh-evals e2e --repeat 5 --shard "$INDEX/4" --out runs/shard || [ $? -eq 1 ]
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.index }}
          path: runs/shard

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: astral-sh/setup-uv@v6
      - run: uv tool install "git+$SOURCE"
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*}
      - run: >-
          dsh-evals merge --run shard-1 --run shard-2 --run shard-3 --run shard-4
          --out merged --min-pass-rate 0.8
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: run, path: merged}
