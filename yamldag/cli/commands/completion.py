import sys

import click

# The script calls compdef, which exists only after compinit. With -i that skips insecure folders and asks nothing.
ZSH_SETUP = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }\n"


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
    script = completer(ctx.find_root().command, {}, "yamldag", "_YAMLDAG_COMPLETE").source()
    if shell == "zsh":
        # `#compdef` must stay the first line, for those who save the script in a folder of $fpath.
        script = script.replace("\n", f"\n{ZSH_SETUP}", 1)
    sys.stdout.write(script)
    return 0
