import sys

import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> int:
    """Print the script that makes Tab complete yamldag's words.

    Put `eval "$(yamldag completion bash)"` in ~/.bashrc, or the like for your shell.
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    sys.stdout.write(completer(ctx.find_root().command, {}, "yamldag", "_YAMLDAG_COMPLETE").source())
    return 0
