# yaml-language-server: $schema=../schemas/rule.schema.json
description: All runs together pay out at most 50,000 in any 24 hours.
match: {tags: daily-limits}
limit: {sum: target.args.amount, window: 24h, max: 50000}
