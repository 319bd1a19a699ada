# yaml-language-server: $schema=../schemas/test.schema.json
workflow: payment.yaml
cases:
  a small payment needs no approval:
    mocks: &paid
      charge: {output: {id: ch_1}}
    expect:
      status: succeeded
      nodes: {pay@approval-above-amount: skipped, pay@risk-check-before-payment: success}
      calls:
        charge: [{customer: C-0001, amount: 49.9}]

  a large payment is made once it is approved:
    inputs: {amount: 5000}
    mocks:
      <<: *paid
      approval: {output: {approved: true, by: finance, comment: null}}
    expect:
      status: succeeded
      calls:
        approval: [{message: "Move 5000 for C-0001?"}]

  a charge that timed out and was not made is a clean failure:
    mocks:
      charge: {error: timeout}
      pay@confirm: {output: ""}
    expect:
      status: failed
      nodes: {pay: failed, pay@confirm: success}
      calls: {reverse_charge: []}

  a charge is given back if the run fails after it:
    mocks:
      <<: *paid
      receipt: {error: tool}
      reverse_charge: {output: null}
    expect:
      status: failed
      nodes: {pay: undone}
      calls:
        reverse_charge: [{charge: ch_1}]

  a rejection stops the payment:
    inputs: {amount: 5000}
    mocks:
      approval: {error: policy}
    expect: &refused
      status: failed
      nodes: {pay: canceled}
      calls: {charge: []}

  the risk check stops a blocked customer:
    inputs: {customer: C-0666}
    expect: *refused

  without authorization no personal data is read:
    inputs: {role: marketing}
    expect:
      status: failed
      calls: {look_up_customer: [], charge: []}
