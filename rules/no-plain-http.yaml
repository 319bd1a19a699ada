# yaml-language-server: $schema=../schemas/rule.schema.json
description: Nothing leaves this machine unencrypted.
match: {tool: http}
# It lists the addresses that are allowed, so that no other spelling of a plain one slips through.
when: >-
  ':' in target.args.url and target.args.url is not
  matches('(?i)^(https://|http://(localhost|127([.][0-9]{1,3}){3}|\\[::1\\])(:[0-9]+)?([/?#]|$))')
deny: use an https:// address; plain http:// is for this machine only
