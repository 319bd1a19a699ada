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
