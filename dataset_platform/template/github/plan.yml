# Validates the YAML of each pull request and tells what it would change. It needs no storage and no secrets.
name: Plan

on: pull_request

env:
  # Where Dataset Platform is installed from, since it is not on PyPI:
  # git+https://HOST/PATH@TAG, the URL of a wheel, or the path of one in this repository.
  DSP_PACKAGE: ""
  # The folder that has platform.yaml, from the top of the repository.
  DSP_PROJECT: "."
  # Set it to true to count the rows that change. The step Plan then needs read access to the lake.
  DSP_COUNT_ROWS: "false"

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      markdown: ${{ steps.plan.outputs.markdown }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge of the pull request, whose first parent is the base
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        id: install
        run: |
          # A bare name would install whatever a stranger has put on PyPI under it.
          if [[ "$DSP_PACKAGE" != */* && "$DSP_PACKAGE" != *.whl ]]; then
            echo "::error::Set DSP_PACKAGE at the top of this workflow to a URL or a path."
            exit 1
          fi
          python -m pip install --quiet -- "$DSP_PACKAGE"
      - name: Validate
        run: dsp validate
      - name: Plan
        id: plan
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: |
          plan="$RUNNER_TEMP/plan.md"
          status=0
          options=(--markdown)
          [ "${DSP_COUNT_ROWS:-}" != true ] || options+=(--count-rows)
          dsp plan --base 'HEAD^1' "${options[@]}" >"$plan" || status=$?
          [ -s "$plan" ] || echo "No plan could be made. See the log of the workflow." >"$plan"
          cat "$plan" >>"$GITHUB_STEP_SUMMARY"
          echo "markdown=$(base64 -w0 "$plan")" >>"$GITHUB_OUTPUT"
          exit "$status"

  # The only job that may write checks nothing out and installs nothing.
  # Forks and Dependabot get no such token: their plan is in the summary of the job above.
  comment:
    needs: plan
    if: >-
      !cancelled() && needs.plan.outputs.markdown != ''
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARKDOWN: ${{ needs.plan.outputs.markdown }}
        run: |
          export MARK="<!-- dsp plan $DSP_PROJECT -->"
          body="$RUNNER_TEMP/comment.md"
          issues="repos/$GITHUB_REPOSITORY/issues"
          { printf '%s\n\n' "$MARK"; base64 -d <<<"$MARKDOWN"; } >"$body"
          own='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          comment() {
            ids=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$own") || return
            if [ -n "$ids" ]; then
              gh api --silent --method PATCH "$issues/comments/${ids%%$'\n'*}" --field "body=@$body"
            else
              gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$body"
            fi
          }
          comment || echo "::warning::The plan could not be posted. It is in the summary of this run."
