from yamldag.cli.commands.approve import answering

command = answering("reject", approved=False)
