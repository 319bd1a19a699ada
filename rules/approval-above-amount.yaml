# yaml-language-server: $schema=../schemas/rule.schema.json
description: A person approves each payment of more than 1,000.
match: {tags: payment}
when: target.args.amount > 1000
check:
  tool: approval
  args:
    message: Move $<target.args.amount> for $<target.args.customer>?
