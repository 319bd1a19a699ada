# yaml-language-server: $schema=../schemas/test.schema.json
workflow: rolling_deploy.yaml

x-inputs: &five-hosts
  version: "2.0"
  hosts: [a, b, c, d, e]

# A child's nodes are named deploy[0]/health and so on. With no index, a mock covers every host.
x-mocks: &usual
  deploy/before: {output: {version: "1.9", healthy: true}}
  deploy/health: {output: {version: "2.0", healthy: true}, after: 5s}
  deploy/recovery: {output: {version: "1.9", healthy: true}}
  set_version: {output: {status: 202, headers: {}, body: ""}}
  announce: {output: {status: 200, headers: {}, body: ok}}

cases:
  every host gets the version:
    inputs: *five-hosts
    mocks: *usual
    expect:
      status: succeeded
      outputs: {deployed: [a, b, c, d, e], failed: []}
      calls: {deploy/reset: [], deploy/recovery: [], announce: [{}]}

  a host that is slow to start is waited for:
    inputs: {version: "2.0", hosts: [a]}
    mocks:
      <<: *usual
      deploy/health:               # A list answers in turn. The waits between take no real time.
        - {output: {version: "1.9", healthy: true}}
        - {error: transient}
        - {output: {version: "2.0", healthy: false}}
        - {output: {version: "2.0", healthy: true}}
    expect:
      status: succeeded
      calls:
        deploy/health: [{}, {}, {}, {}]

  a host that stays unhealthy is rolled back:
    inputs: {version: "2.0", hosts: [a]}
    mocks:
      <<: *usual
      deploy/health: {output: {version: "2.0", healthy: false}}
    expect:
      status: failed
      nodes:
        deploy[0]/install: undone
        deploy[0]/recovery: success
      calls:
        set_version:
          - {host: a, version: "2.0"}
          - {host: a, version: "1.9"}

  after the first failure the hosts begun finish, and no other begins:
    inputs: *five-hosts
    mocks:
      <<: *usual
      deploy[1]/install: {error: {kind: tool, code: 409, message: the disk is full}}
    expect:
      status: failed
      outputs: {deployed: [a, c], failed: [b]}
      nodes:
        deploy[3]: canceled
        deploy[4]: canceled
      calls:
        deploy/reset:
          - {host: b, version: "1.9"}
        announce:
          - text: |-
              Deploy of 2.0: failed
              a: success
              b: failed
              c: success
              d: canceled
              e: canceled

  a host that already has the version is only checked:
    inputs: {version: "2.0", hosts: [a]}
    mocks:
      <<: *usual
      deploy/before: {output: {version: "2.0", healthy: true}}
    expect:
      status: succeeded
      calls: {set_version: [], deploy/health: [{host: a}]}

  a host that can't be reached is left alone:
    inputs: {version: "2.0", hosts: [a]}
    mocks:
      <<: *usual
      deploy/before: {error: transient}
    expect:
      status: failed
      calls: {set_version: []}
