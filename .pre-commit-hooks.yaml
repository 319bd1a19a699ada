# It checks the whole project, since a change to a rule, a child or a template file can break a workflow that is
# not part of the commit.
- id: yamldag-validate
  name: yamldag validate
  description: Check yamldag workflows, rules, patches, tests and yamldag.yaml without running anything.
  entry: yamldag validate
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
