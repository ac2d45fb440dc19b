variables:
  # A placeholder: name a repository that holds catalogctl, and a commit of it.
  CATALOGCTL_REPOSITORY: https://git.example.com/OWNER/catalogctl.git
  CATALOGCTL_COMMIT: "0000000000000000000000000000000000000000"

stages: [review, push, evaluate, attest, promote, verify]

default:
  # promptfoo needs Node 22.22 or newer.
  image: node:24-trixie
  before_script:
    - apt-get update -qq && apt-get install -qq --no-install-recommends python3-venv jq
    - |
      tool=$(mktemp -d)
      git clone --quiet "$CATALOGCTL_REPOSITORY" "$tool/source"
      git -C "$tool/source" checkout --quiet "$CATALOGCTL_COMMIT"
      python3 -I -m venv "$tool/venv"
      "$tool/venv/bin/pip" install --quiet --constraint "$tool/source/constraints.txt" "$tool/source[keyless]"
      export PATH="$tool/venv/bin:$PATH"
    # REGISTRY_AUTH is a variable of the type File that holds Docker's config.json.
    - |
      DOCKER_CONFIG=$(mktemp -d)
      export DOCKER_CONFIG
      if [[ -n ${REGISTRY_AUTH:-} ]]; then cp "$REGISTRY_AUTH" "$DOCKER_CONFIG/config.json"; fi

.on-main:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"

.keyless:
  extends: .on-main
  environment: {name: publish, action: access}
  id_tokens:
    SIGSTORE_ID_TOKEN: {aud: sigstore}

review:
  stage: review
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  script:
    - catalogctl lint
    - catalogctl diff --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --format markdown | tee review.md
    # A new bundle has no eval before the merge, so a blocked plan is shown and is no failure.
    - |
      status=0
      plan=$(catalogctl apply --dry-run --format markdown) || status=$?
      printf '\n## Release plan\n\n%s\n' "$plan" | tee -a review.md
      if [[ -z $plan || $status != [134] ]]; then exit "$status"; fi
  artifacts:
    expose_as: Catalog review
    paths: [review.md]

push:
  stage: push
  extends: .keyless
  script:
    - catalogctl push --keyless --json | tee pushed.json
    # A merge evaluates the new bundles. A pipeline that is run by hand evaluates all.
    - |
      picked=$(jq -r '.bundles[] | select(.changed or env.CI_PIPELINE_SOURCE == "web") | .ref' pushed.json)
      for ref in $picked; do
        if [[ -f evals/${ref%@*}/promptfooconfig.yaml ]]; then
          echo "$ref"
        else
          echo "${ref%@*} has no evals/${ref%@*}/promptfooconfig.yaml, so its eval gates stay closed" >&2
        fi
      done > refs.txt
  artifacts:
    paths: [refs.txt]

# A job of its own, so that promptfoo and its dependencies can neither sign nor write to the registry.
evaluate:
  stage: evaluate
  extends: .on-main
  script:
    - |
      mkdir -p results
      refs=$(cat refs.txt)
      for ref in $refs; do
        catalogctl export promptfoo "$ref" ${MODEL_URL:+--url "$MODEL_URL"} -o "evals/${ref%@*}/bundle.cjs"
        # 100 says that cases failed. That result is attested too, and the gates judge it.
        npx --yes promptfoo@0.126.0 eval --no-cache --no-table -c "evals/${ref%@*}/promptfooconfig.yaml" \
          -o "results/${ref##*:}.json" || [[ $? == 100 ]]
      done
  artifacts:
    paths: [results/]
    expire_in: 1 day

attest:
  stage: attest
  extends: .keyless
  script:
    - |
      refs=$(cat refs.txt)
      for ref in $refs; do
        catalogctl attest "$ref" --eval "results/${ref##*:}.json" --keyless
      done

promote:
  stage: promote
  extends: .on-main
  when: manual
  environment: production
  resource_group: promote
  dependencies: []
  script:
    # RELEASE_KEY is a variable of the type File, for this environment only.
    - catalogctl apply --key "$RELEASE_KEY" --reason "$CI_PIPELINE_URL"

verify:
  stage: verify
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - catalogctl verify --all --history
