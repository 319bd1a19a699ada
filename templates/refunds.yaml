# yaml-language-server: $schema=../schemas/workflow.schema.json
name: refunds
description: Refund each order in a CSV file once, and write a ledger of what became of each.

# Each row gets its own risk check, and a large one waits for approval while the others continue.
rules: [risk-check-before-payment, approval-above-amount, payment-cap, daily-cap, no-split-payments, year-end-freeze]

inputs:
  file: {type: string, format: path, default: refunds/orders.csv, description: "Columns: order, customer, amount."}
  out_dir: {type: string, format: path, default: ../out, description: Where the ledger is written.}

pools:
  payment_service: {concurrency: 4, rate: 20/s}

tools:
  refund_order:
    description: Give an order's money back.
    tags: [payment, daily-limits, year-end-freeze]
    pool: payment_service
    # Run the same file again, or another that repeats an order, and that order is not refunded twice.
    once: $<params.order>
    params:
      order: {type: string}
      customer: {type: string}
      amount: {type: number, exclusiveMinimum: 0}
    # This works offline. For a real service, which also gets an Idempotency-Key header:
    #
    #   tool: http
    #   args:
    #     url: https://pay.example.com/orders/$<params.order>/refunds
    #     json:
    #       amount: $<params.amount>
    #   output: $<this.output.body>
    tool: file.write
    args:
      path: ../out/refunds.jsonl
      append: true
      content:
        id: $<this.key>
        order: $<params.order>
        amount: $<params.amount>
    output:
      id: $<this.key>

nodes:
  orders:
    tool: file.read
    args:
      path: $<inputs.file>
    parse: csv
    returns:
      type: array
      items:
        type: object
        required: [order, customer, amount]
        properties:
          order: {type: string, minLength: 1}
          amount: {type: number}

  refund:
    foreach: $<orders.output>
    tool: refund_order
    args:
      order: $<item.order>
      customer: $<item.customer>
      amount: $<item.amount>

# Under finally, the ledger is written however the refunds ended.
finally:
  rows:
    foreach: $<refund.results>
    tool: value
    args:
      value:
        order: $<item.item.order>
        amount: $<item.item.amount>
        status: $<item.status>
        refund: $<item.output.id | default('')>
        why: $<item.error.message | default('')>

  ledger:
    tool: file.write
    args:
      path: $<inputs.out_dir>/refunds-$<run.id>.csv
      content: $<rows.output | to_csv>

outputs:
  refunded: $<refund.results | selectattr('status', 'eq', 'success') | map(attribute='item.order')>
