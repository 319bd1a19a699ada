# yaml-language-server: $schema=../schemas/rule.schema.json
description: A person approves small payments that add up to more than 1,000 for one customer in 24 hours.
match: {tags: daily-limits}
# A larger payment needs approval already, by the rule approval-above-amount.
when: target.args.amount <= 1000
limit: {sum: target.args.amount, per: target.args.customer, window: 24h, max: 1000}
check:
  tool: approval
  args:
    message: Move another $<target.args.amount> for $<target.args.customer>, which makes more than 1,000 in 24 hours?
