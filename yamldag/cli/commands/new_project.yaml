# yaml-language-server: $schema=schemas/config.schema.json
#
# This file marks the project's root, and holds what all its workflows share.
# Workflows live in templates/, and the rules that guard them in rules/.

# Names to read from the environment, else from the file .env beside this one.
secrets: []

# Tools that every workflow may call by name, with no code:
#
# tools:
#   notify:
#     description: Post a line to the team's chat.
#     params:
#       text: {type: string}
#     tool: http
#     args:
#       method: POST
#       url: $<secrets.CHAT_WEBHOOK>
#       json:
#         text: $<params.text>
