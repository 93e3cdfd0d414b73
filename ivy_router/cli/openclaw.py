"""The `ivy-router openclaw` commands: install, status and uninstall."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ivy_router.cli.common import resolve_config, run_coroutine
from ivy_router.cli.terminal import print_untrusted
from ivy_router.state.errors import ConfigError, UpstreamError

if TYPE_CHECKING:
    from ivy_router.config.schema import Config
    from ivy_router.hosts.openclaw.setup.config_file import ConfigDocument
    from ivy_router.hosts.openclaw.setup.diagnostics import SetupIssue
    from ivy_router.hosts.openclaw.setup.required_settings import ProviderProfile
    from ivy_router.state.messages import Json

_yes_option = click.option("--yes", "-y", "skip_confirmation", is_flag=True, help="Do not ask before writing.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the changes, and write nothing.")


@click.group()
def openclaw() -> None:
    """Make the router OpenClaw's only provider, or undo that.

    OpenClaw is found by its own variables: OPENCLAW_CONFIG_PATH, OPENCLAW_STATE_DIR, OPENCLAW_PROFILE and
    OPENCLAW_HOME, or else in ~/.openclaw.
    """


@openclaw.command()
@_yes_option
@_dry_run_option
@click.pass_obj
def install(config_path: Path | None, skip_confirmation: bool, dry_run: bool) -> None:
    """Point every model call of OpenClaw's at the router, and link the plugin.

    It shows the changes with secrets hidden, asks, and backs up each file that it changes. Comments and includes
    stay. Run it again after changing the router's port, token, local model or search tool.
    """
    from ivy_router.config.directories import get_state_directory
    from ivy_router.hosts.openclaw.setup.config_file import ConfigDocument, find_openclaw_paths
    from ivy_router.hosts.openclaw.setup.diagnostics import iter_warnings
    from ivy_router.hosts.openclaw.setup.installer import (
        apply_settings,
        check_plugin_link,
        require_replaceable_link,
        write_install,
    )
    from ivy_router.hosts.openclaw.setup.required_settings import find_unmet_settings

    paths = find_openclaw_paths()
    if not (paths.config_path.parent.is_dir() or shutil.which("openclaw")):
        raise ConfigError(f"There is no OpenClaw config at {paths.config_path}. Set OpenClaw up, or set OPENCLAW_HOME.")
    require_replaceable_link(paths.plugin_link)
    document = ConfigDocument(paths.config_path)
    old_settings = document.get_value()
    profile = run_coroutine(_fetch_provider_profile(resolve_config(config_path)))
    changes = apply_settings(document, find_unmet_settings(old_settings, profile))
    needs_link = check_plugin_link(paths.plugin_link) is not None
    if changes or needs_link:
        _print_diff(old_settings, document)
        if needs_link:
            print_untrusted(f"+ the plugin, linked at {paths.plugin_link}")
        if _confirm_write(skip_confirmation=skip_confirmation, dry_run=dry_run):
            _print_backups(write_install(paths, document, changes, get_state_directory()))
            click.echo("Installed. Start `ivy-router serve`, then run `openclaw gateway restart`.")
    else:
        click.echo("The router is OpenClaw's only provider already. Nothing to change.")
    _print_warnings(iter_warnings(paths, document.get_value()))


@openclaw.command()
@click.pass_context
def status(context: click.Context) -> None:
    """Report drift: each setting that is no longer as install would leave it. Any makes the exit status 1."""
    from ivy_router.hosts.openclaw.setup.config_file import ConfigDocument, find_openclaw_paths
    from ivy_router.hosts.openclaw.setup.diagnostics import find_drift, iter_warnings

    paths = find_openclaw_paths()
    if not paths.config_path.exists():
        raise ConfigError(f"Not installed: there is no OpenClaw config at {paths.config_path}.")
    settings = ConfigDocument(paths.config_path).get_value()
    profile = run_coroutine(_fetch_provider_profile(resolve_config(context.obj)))
    issues = find_drift(paths, settings, profile)
    _print_warnings(iter_warnings(paths, settings))
    if not issues:
        print_untrusted(f"The router is the only provider in {paths.config_path}, and the plugin is linked.")
        return
    for issue in issues:
        print_untrusted(f"DRIFT {issue.message}")
    print_untrusted(issues[0].hint)
    context.exit(1)


@openclaw.command()
@_yes_option
@_dry_run_option
def uninstall(skip_confirmation: bool, dry_run: bool) -> None:
    """Put back what install changed, and remove the plugin's link. Your own later edits stay."""
    from ivy_router.hosts.openclaw.setup.config_file import (
        ROUTER_ID,
        ConfigDocument,
        find_openclaw_paths,
        format_key_path,
    )
    from ivy_router.hosts.openclaw.setup.installer import (
        is_router_link,
        read_install_record,
        revert_changes,
        write_uninstall,
    )

    paths = find_openclaw_paths()
    record = read_install_record(paths.record_path)
    has_link = is_router_link(paths.plugin_link)
    if not paths.record_path.exists() and not has_link:
        print_untrusted(f"There is no install record for {paths.config_path}. Nothing to change.")
        return
    document = ConfigDocument(paths.config_path)
    old_settings = document.get_value()
    for key in revert_changes(document, record.changes):
        print_untrusted(f"Kept, since you changed it after the install: {format_key_path(key)}")
    _print_diff(old_settings, document)
    if has_link:
        print_untrusted(f"- the plugin's link, {paths.plugin_link}")
    if _confirm_write(skip_confirmation=skip_confirmation, dry_run=dry_run):
        _print_backups(write_uninstall(paths, document, record))
        click.echo("Uninstalled. Run `openclaw gateway restart`.")
        if f"'{ROUTER_ID}/" in str(document.get_value()):
            click.echo(f"A setting that you added still names an `{ROUTER_ID}/` model. Set it to another model.")


async def _fetch_provider_profile(config: Config) -> ProviderProfile:
    """Return the profile with the context window that the router would use, querying the model server if needed."""
    from ivy_router.hosts.openclaw.setup.required_settings import (
        DEFAULT_CONTEXT_WINDOW,
        build_provider_profile,
        find_local_model,
    )
    from ivy_router.runtime import RouterRuntime

    model = find_local_model(config)
    runtime = RouterRuntime(config)
    try:
        profile = build_provider_profile(config, runtime.credentials)
        if model is None:
            print_untrusted("The router has no local model, so private turns and compaction will be refused.", err=True)
            return profile
        provider = runtime.services.providers[model.name]
        with suppress(UpstreamError):
            capabilities = await provider.get_capabilities()
            profile = replace(profile, context_window=capabilities.context_window, supports_images=capabilities.images)
            if not profile.context_window:
                profile = replace(profile, context_window=(await provider.probe()).context_window)
        if not profile.context_window:
            print_untrusted(
                f"The context window of {model.name} is unknown, so OpenClaw keeps its current value, or gets "
                f"{DEFAULT_CONTEXT_WINDOW:,} tokens. Start the model's server, or set `context_window`.",
                err=True,
            )
        return profile
    finally:
        await runtime.close()


def _confirm_write(*, skip_confirmation: bool, dry_run: bool) -> bool:
    """Return whether to write the changes. Raises `click.Abort` if the user declines."""
    if dry_run:
        click.echo("A dry run: nothing was written.")
        return False
    if not skip_confirmation:
        click.confirm("Make these changes? (--yes skips this question)", abort=True)
    return True


def _print_diff(old_settings: Json, document: ConfigDocument) -> None:
    from ivy_router.hosts.openclaw.setup.config_diff import iter_diff_lines

    for path in document.changed_texts:
        print_untrusted(f"--- {path}")
    for line in iter_diff_lines(old_settings, document.get_value()):
        print_untrusted(line)


def _print_backups(backup_paths: list[Path]) -> None:
    for path in backup_paths:
        print_untrusted(f"Backed up: {path}")


def _print_warnings(issues: Iterable[SetupIssue]) -> None:
    for issue in issues:
        print_untrusted(f"note  {issue.message}\n      {issue.hint}")
