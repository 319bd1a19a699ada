# yaml-language-server: $schema=../schemas/workflow.schema.json
name: payment
description: Charge one customer for one invoice, and write a receipt.

# Nothing below calls a risk check or an approval: the rules inject them, because of the tools' tags.
# Listing the rules makes a copy of this file refuse to run without them.
rules: [risk-check-before-payment, approval-above-amount, payment-cap, authorization-before-personal-data]

inputs:
  invoice: {type: string, default: INV-1001, description: No invoice is charged twice.}
  customer: {type: string, default: C-0001}
  amount: {type: number, exclusiveMinimum: 0, default: 49.90}
  role: {type: string, default: billing, description: The role of whoever starts the run.}

# These work offline. Once they call real services, move them to yamldag.yaml, where no workflow can change their tags.
tools:
  authorize:
    description: Say whether a role may see customers' data.
    tags: [authorization]
    params:
      role: {type: string}
    tool: value
    args:
      value:
        allowed: $<params.role in ['billing', 'support']>

  look_up_customer:
    description: Find where a customer's receipts go.
    tags: [personal-data]
    params:
      customer: {type: string}
    tool: value
    args:
      value:
        email: $<params.customer | lower>@example.com

  charge:
    description: Charge a customer's card.
    tags: [payment]
    # Whoever calls this tool, an invoice is charged once.
    once: $<params.invoice>
    params:
      invoice: {type: string}
      customer: {type: string}
      amount: {type: number, exclusiveMinimum: 0}
    # For a real service, which also gets an Idempotency-Key header:
    #
    #   tool: http
    #   args:
    #     url: https://pay.example.com/charges
    #     json:
    #       customer: $<params.customer>
    #       amount: $<params.amount>
    #   output: $<this.output.body>
    tool: file.write
    args:
      path: ../out/payments.jsonl
      append: true
      content:
        id: $<this.key>
        customer: $<params.customer>
        amount: $<params.amount>
    output:
      id: $<this.key>
    # After a timeout or a crash, this finds out whether the charge was made. For a real service:
    #
    #   tool: http
    #   args:
    #     url: https://pay.example.com/charges
    #     query:
    #       idempotency_key: $<this.key>
    #   took_effect: this.output.body.charges | length > 0
    #   output: $<this.output.body.charges[0]>
    confirm:
      run: test ! -e ../out/payments.jsonl || cat ../out/payments.jsonl
      took_effect: this.key in this.output
      output:
        id: $<this.key>

  reverse_charge:
    description: Give a charge back.
    params:
      charge: {type: string}
    tool: file.write
    args:
      path: ../out/reversals.jsonl
      append: true
      content:
        charge: $<params.charge>
    confirm:
      run: test ! -e ../out/reversals.jsonl || cat ../out/reversals.jsonl
      took_effect: params.charge in this.output

nodes:
  permission:
    tool: authorize
    args:
      role: $<inputs.role>

  contact:
    tool: look_up_customer
    args:
      customer: $<inputs.customer>

  pay:
    needs: contact
    tool: charge
    args:
      invoice: $<inputs.invoice>
      customer: $<inputs.customer>
      amount: $<inputs.amount>
    # If the run fails or is canceled after the charge, the customer gets the money back.
    undo:
      tool: reverse_charge
      args:
        charge: $<this.output.id>

  receipt:
    tool: template
    args:
      text: Invoice {{ inputs.invoice }} is paid as {{ pay.output.id }}; the receipt goes to {{ contact.output.email }}.

outputs:
  receipt: $<receipt.output>
