"""`ivy-router graph`."""

from pathlib import Path

import click

from ivy_router.cli.common import open_runtime, resolve_config, run_coroutine


@click.command()
@click.option("--format", "output_format", type=click.Choice(["mermaid", "svg"]), default="mermaid", show_default=True)
@click.option("--path", metavar="NODE,NODE,...", help="Highlight these nodes, in this order.")
@click.option("--message", metavar="TEXT", help="Highlight the path that this message would take. Nothing is sent.")
@click.pass_obj
def graph(config_path: Path | None, output_format: str, path: str | None, message: str | None) -> None:
    """Draw the graph that routes every turn, on standard output.

    The diagram is rendered locally from the compiled graph.
    """
    if path is not None and message is not None:
        raise click.UsageError("Pass --path or --message, not both.")
    from ivy_router.graph import drawing

    if message is None:
        node_names = (path or "").replace(",", " ").split()
    else:
        node_names = run_coroutine(_predict_path(message, config_path))
    try:
        diagram = drawing.svg(node_names) if output_format == "svg" else drawing.mermaid(node_names)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--path") from None
    click.echo(diagram.encode(), nl=False)  # An SVG file must be UTF-8, regardless of the terminal's encoding.


async def _predict_path(message: str, config_path: Path | None) -> list[str]:
    """Return the nodes that a turn with `message` would run, from a dry run."""
    from ivy_router.state.request import parse_request

    request = parse_request({"model": "auto", "messages": [{"role": "user", "content": message}]})
    async with open_runtime(resolve_config(config_path)) as runtime:
        explanation = await runtime.explain(request)
    node_names = list(explanation["path"])
    if explanation["location"] != "refused":
        node_names.append("call")  # A dry run stops before this node.
    return node_names
