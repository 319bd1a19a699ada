# yaml-language-server: $schema=../schemas/test.schema.json
# Run these with `yamldag test`. Reading a file is allowed; a command, a write or a request needs a mock.
workflow: daily_report.yaml

# A key that starts with x- is ignored, so it can hold what the cases share.
x-mocks: &usual
  disk: {output: 41}
  machine: {output: Linux reports-1}
  save: {output: report.md}
  post: {output: {status: 200, headers: {}, body: ok}}

cases:
  the report is filed under today and posted:
    now: 2027-01-04T07:00:00Z
    secrets: {CHAT_WEBHOOK: https://chat.example.com/hooks/reports}
    mocks:
      <<: *usual
      orders:                      # A mock gives the node's final output: rows here, not CSV text.
        output:
          - {order: "1", region: North, status: paid, total: 100.5}
          - {order: "2", region: North, status: paid, total: 20}
          - {order: "3", region: South, status: refunded, total: 45}
    expect:
      status: succeeded
      calls:
        post:
          - {method: POST, url: https://chat.example.com/hooks/reports}
      that:
        - outputs.report is matches('Daily report for 2027-01-04')
        - outputs.report is matches('2 paid orders brought in 120.50; 1 refunded')

  without a webhook nothing is posted:
    secrets: {CHAT_WEBHOOK: null}  # Every secret has a dummy value unless it is unset.
    mocks: *usual
    expect:
      status: succeeded
      nodes: {save: success, post: skipped}

  a broken incident export does not stop the report:
    mocks:
      <<: *usual
      incidents: {error: {kind: output, message: not JSON}}
    expect:
      status: partial_success
      nodes: {incidents: degraded, post: success}
      that:
        - outputs.report is matches('the incident export could not be read')

  without orders there is no report:
    mocks:
      <<: *usual
      orders: {error: tool}
    expect:
      status: failed
      calls: {save: [], post: []}

  a disk at the limit gets a warning:
    inputs: {disk_warning: 41}
    mocks: *usual
    expect:
      that:
        - outputs.report is matches('make room soon')

  a post that timed out is not sent twice:
    mocks:
      <<: *usual
      post: {error: timeout}
    expect:
      status: partial_success
      calls:
        post: [{}]                 # One call, whatever its arguments.
      that:
        - post.error.in_doubt
