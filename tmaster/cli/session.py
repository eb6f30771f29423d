"""The flags that subcommands share, and the client that they describe."""

import argparse
from collections.abc import Sequence

from tmaster.client import Client, Password, Token
from tmaster.client.credentials import local_user, saved_token
from tmaster.client.settings import ClientSettings, load_settings

from .parser import refuse_flags
from .terminal import Terminal

FORMATS = ("nested", "json", "yaml")
ALL_FORMATS = ("nested", "highstate", "json", "yaml", "txt", "profile")


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-c", "--config", "--config-dir", metavar="PATH", help="the master's config file, or its folder (/etc/salt)"
    )


def add_output_flags(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    output = parser.add_argument_group("output")
    output.add_argument("--out", "--output", choices=formats, metavar="FORMAT", help=", ".join(formats))
    output.add_argument("--no-color", dest="color", action="store_false", default=None, help="never use colour")
    output.add_argument("--force-color", dest="color", action="store_true", default=None, help="also when piped")
    if "highstate" in formats:
        output.add_argument(
            "--state-output",
            choices=("full", "terse", "mixed", "changes"),
            metavar="STYLE",
            help="full; terse; mixed (failures in full); changes (failures and changes in full)",
        )
        output.add_argument(
            "--state-verbose", metavar="BOOL", help="false leaves out the states that had nothing to do"
        )


def add_common_flags(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    """For a subcommand that calls `connect`."""
    add_config_flag(parser)
    add_output_flags(parser, formats)
    login = parser.add_argument_group("login")
    login.add_argument("-a", "--auth", "--eauth", metavar="BACKEND", help="log in through external_auth")
    login.add_argument("--username", metavar="NAME", help="asked for if absent")
    login.add_argument("--password", metavar="TEXT", help="asked for if absent, which keeps it out of `ps`")
    login.add_argument(
        "-T", "--make-token", action="store_true", help="save a token, so that later commands need no login"
    )


def connect(args: argparse.Namespace, terminal: Terminal) -> Client:
    settings = load_settings(args.config)
    if not args.auth:
        refuse_flags(args, ("username", "password", "make_token"), "needs -a BACKEND")
        return Client(settings)
    return Client(settings, _usable_token(settings, args) or _log_in(settings, args, terminal))


def _usable_token(settings: ClientSettings, args: argparse.Namespace) -> Token | None:
    token = None if args.make_token or args.password is not None else saved_token(settings)
    owner = Client(settings).describe_token(token) if token else {}
    return token if owner.get("eauth") == args.auth and args.username in (None, owner.get("name")) else None


def _log_in(settings: ClientSettings, args: argparse.Namespace, terminal: Terminal) -> Password | Token:
    username = args.username or terminal.ask("username: ", "--username") or local_user()
    secret = terminal.ask_secret("password: ", "--password") if args.password is None else args.password
    password = Password(args.auth, username, secret)
    if not args.make_token:
        return password
    from tmaster.storage.files.disk import write_atomically

    token = Client(settings).make_token(password)
    try:
        write_atomically(settings.token_file, token.fields["token"].encode())
    except OSError as error:
        terminal.error(f"the token could not be saved as {settings.token_file}: {error.strerror}")
    return token
