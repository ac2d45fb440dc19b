# Both judge the whole catalog, on every commit: a deleted file can break one that did not change.
- id: catalogctl-lint
  name: catalogctl lint
  description: Stops a commit whose catalog has an error, such as a credential or a broken reference.
  entry: catalogctl lint
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, manual]

- id: catalogctl-breaking
  name: catalogctl diff
  description: Stops a commit that makes a breaking change to a tool, schema or prompt.
  entry: catalogctl diff --base HEAD --fail-on breaking
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, manual]
