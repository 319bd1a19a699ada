# yaml-language-server: $schema=../schemas/test.schema.json
workflow: refunds.yaml
cases:
  only the large refund needs approval:
    mocks: &service
      refund_order: {output: {id: re_1}}
      ledger: {output: ledger.csv}
      approval: {output: {approved: true, by: finance, comment: null}}
    expect:
      status: succeeded
      outputs:
        refunded: ["1001", "1002", "1003", "1004"]
      calls:
        approval: [{message: "Move 1800.00 for C-0003?"}]

  a refused row stops no other and is in the ledger:
    mocks:
      <<: *service
      orders:
        output:
          - {order: "7", customer: C-0666, amount: 10}
          - {order: "8", customer: C-0008, amount: 20}
    expect:
      status: failed
      nodes: {"refund[0]": canceled, ledger: success}
      calls:
        refund_order: [{order: "8"}]
      that:
        - rows.output | map(attribute='status') == ['canceled', 'success']

  an order that is listed twice is refunded once:
    mocks:
      <<: *service
      orders:
        output:
          - {order: "7", customer: C-0007, amount: 10}
          - {order: "7", customer: C-0007, amount: 10}
    expect:
      calls:
        refund_order: [{order: "7"}]

  a refund that is split to stay under 1,000 needs approval:
    mocks:
      <<: *service
      orders:
        output:
          - {order: "7", customer: C-0007, amount: 900}
          - {order: "8", customer: C-0007, amount: 900}
          - {order: "9", customer: C-0009, amount: 900}
    expect:
      status: succeeded
      calls:
        approval: [{message: "Move another 900 for C-0007, which makes more than 1,000 in 24 hours?"}]

  the refund that would pass the daily cap is refused:
    mocks:
      <<: *service
      orders:
        output:
          - {order: "1", customer: C-0001, amount: 10000}
          - {order: "2", customer: C-0002, amount: 10000}
          - {order: "3", customer: C-0003, amount: 10000}
          - {order: "4", customer: C-0004, amount: 10000}
          - {order: "5", customer: C-0005, amount: 10000}
          - {order: "6", customer: C-0006, amount: 10000}
    expect:
      status: failed
      that:
        - refund.results | selectattr('status', 'eq', 'success') | list | length == 5

  a refund that is approved during the freeze is not made:
    now: 2027-12-31T22:45:00Z
    mocks:
      <<: *service
      approval: {output: {approved: true, by: finance, comment: null}, after: 30m}
    expect:
      status: failed
      outputs:
        refunded: ["1001", "1002", "1004"]
