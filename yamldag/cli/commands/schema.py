import sys

import click

from yamldag.service.schemas import FORMS, schema_text


@click.command("schema")
@click.argument("form", type=click.Choice(FORMS), default="workflow")
def command(form: str) -> int:
    """Print the JSON Schema of a kind of file, for editors."""
    sys.stdout.write(schema_text(form))
    return 0
