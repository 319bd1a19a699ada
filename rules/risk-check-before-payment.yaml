# yaml-language-server: $schema=../schemas/rule.schema.json
description: No money moves until that very payment has passed the risk check.
match: {tags: payment}
# This check works offline. To ask a real service, put this in its place:
#
#   tool: http
#   idempotent: true
#   args:
#     url: https://risk.example.com/checks
#     headers:
#       Authorization: Bearer $<secrets.RISK_TOKEN>
#     json:
#       customer: $<target.args.customer>
#       amount: $<target.args.amount>
#   passes: this.output.body.approved
check:
  tool: value
  args:
    value:
      amount_is_plausible: $<(0 < target.args.amount <= 10000)>
      customer_is_blocked: $<target.args.customer in ['C-0666', 'C-0999']>
  passes: this.output.amount_is_plausible and not this.output.customer_is_blocked
