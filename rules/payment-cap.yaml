# yaml-language-server: $schema=../schemas/rule.schema.json
description: One run makes at most 100 payments, so that a wrong list can do only so much harm.
match: {tags: payment}
max_calls: 100
