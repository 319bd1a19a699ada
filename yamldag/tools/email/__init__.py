"""The `email` tool: one message, to all of its recipients or to none."""

from yamldag.core.tool import Args, Context
from yamldag.tools.blocking import Brake, in_stoppable_thread
from yamldag.tools.email.letter import compose
from yamldag.tools.email.smtp import deliver, read_server, tls_for


async def call(args: Args, context: Context) -> str:
    server = read_server(args["smtp"])

    def send(brake: Brake) -> str:
        letter = compose(args, context.folder, context.key)
        deliver(letter, server, tls_for(server, context.env, context.folder), brake)
        return letter.id

    return await in_stoppable_thread(send, context)
