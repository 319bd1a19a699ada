# yaml-language-server: $schema=../schemas/rule.schema.json
description: Personal data is read only after an authorization that said yes.
match: {tags: personal-data}
after:
  tags: authorization
  passes: this.output.allowed
