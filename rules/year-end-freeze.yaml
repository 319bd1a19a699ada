# yaml-language-server: $schema=../schemas/rule.schema.json
description: No money moves in the last hour of the year, while the books are closed.
match: {tags: year-end-freeze}
# For a freeze on weekends: now('Europe/Berlin') | strftime('%u') in ['6', '7']
when: now('UTC') | strftime('%m-%d %H') == '12-31 23'
deny: the books are being closed; resume the run after midnight UTC
