# yaml-language-server: $schema=../schemas/workflow.schema.json
description: >-
  Deploy a version to three hosts at a time. A host that does not get healthy is rolled back, and no further
  host is begun. The result is posted to chat when the secret CHAT_WEBHOOK is set.

inputs:
  version: {type: string, minLength: 1, description: The release to deploy.}
  hosts:
    type: array
    items: {type: string}
    uniqueItems: true
    default: [web-1.example.com, web-2.example.com, web-3.example.com, web-4.example.com, web-5.example.com]
  api_url: {type: string, default: https://deploy.example.com, description: The service that installs releases.}

secrets: [CHAT_WEBHOOK]

# One deploy to this service at a time. The next waits until this one has ended, rollback included.
lock: deploy-$<inputs.api_url>

tools:
  announce:
    description: Post a line to the team's chat.
    params:
      text: {type: string}
    tool: http
    args:
      method: POST
      url: $<secrets.CHAT_WEBHOOK | default('')>
      json:
        text: $<params.text>

nodes:
  deploy:
    foreach: $<inputs.hosts>
    concurrency: 3                 # A fourth host begins as soon as any of the three has ended.
    on_failure: stop               # Unlike fail_fast, this lets the hosts already begun finish or roll back.
    tool: workflow
    args:
      file: rolling_deploy/host.yaml
      inputs:
        host: $<item>
        version: $<inputs.version>
        api_url: $<inputs.api_url>

# These run however the deploy ended, after Ctrl-C too.
finally:
  summary:
    tool: template
    args:
      text: |-
        Deploy of {{ inputs.version }}: {{ run.status }}
        {%- for host in deploy.results %}
        {{ host.item }}: {{ host.status }}
        {%- endfor %}

  tell_team:
    when: secrets.CHAT_WEBHOOK is defined
    tool: announce
    args:
      text: $<summary.output>

outputs:
  # `results` can be read however the loop ended, whereas `output` needs every item to succeed.
  deployed: $<deploy.results | selectattr('status', 'eq', 'success') | map(attribute='item')>
  failed: $<deploy.results | selectattr('status', 'eq', 'failed') | map(attribute='item')>
