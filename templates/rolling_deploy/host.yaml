# yaml-language-server: $schema=../../schemas/workflow.schema.json
description: Move one host to a version, and back again unless it gets healthy.

inputs:
  host: {type: string}
  version: {type: string}
  api_url: {type: string}

secrets: [DEPLOY_TOKEN]

# A named tool can't see inputs, but the tools in this file do see its env.
env:
  DEPLOY_API: $<inputs.api_url>

# Rewrite these two for your own platform, with `run: ssh ...` or kubectl, and the nodes can stay as they are.
tools:
  host_state:
    description: The version that a host runs, and whether it is healthy.
    params:
      host: {type: string}
    tool: http
    args:
      url: $<env.DEPLOY_API>/hosts/$<params.host>
      headers:
        Authorization: Bearer $<secrets.DEPLOY_TOKEN>
    output: $<this.output.body>
    returns:
      type: object
      required: [version, healthy]
      properties:
        version: {type: string}
        healthy: {type: boolean}
    timeout: 10s

  set_version:
    description: Have a host install a version and restart.
    tags: [deploy]                 # A rule can match this, say to demand an approval.
    params:
      host: {type: string}
      version: {type: string}
    tool: http
    args:
      method: PUT
      url: $<env.DEPLOY_API>/hosts/$<params.host>/version
      headers:
        Authorization: Bearer $<secrets.DEPLOY_TOKEN>
      json:
        version: $<params.version>
    idempotent: true               # Asking twice for one version does no harm, so a passing fault is retried.

nodes:
  before:
    tool: host_state
    args:
      host: $<inputs.host>

  install:
    when: before.output.version != inputs.version   # So a second run passes over the hosts that are done.
    tool: set_version
    args:
      host: $<inputs.host>
      version: $<inputs.version>
    undo:                          # Runs if the host stays unhealthy, and after Ctrl-C too.
      tool: set_version
      args: &old-version
        host: $<inputs.host>
        version: $<before.output.version>

  # Only a call that succeeded is undone, but an install that failed may have got halfway.
  reset:
    needs: install
    join: any_failed
    when: install.status == 'failed'
    tool: set_version
    args: *old-version

  health:
    needs: install
    join: none_failed              # Also when install was skipped.
    tool: host_state
    args:
      host: $<inputs.host>
    # A refused connection or a 503 from a host that is restarting only means "not yet".
    poll:
      until: this.output.healthy and this.output.version == inputs.version
      every: 5s
      for: 2m

finally:
  recovery:
    when: install.status == 'undone' or reset.status == 'success'
    tool: host_state
    args:
      host: $<inputs.host>
    poll:
      until: this.output.healthy and this.output.version == before.output.version
      every: 5s
      for: 2m
