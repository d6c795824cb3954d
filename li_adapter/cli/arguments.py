"""The arguments that several commands share, and the library options that they stand for."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any, cast, get_args

from li_adapter.encoders.base import DEFAULT_MODEL, Overflow
from li_adapter.index import LateIndex
from li_adapter.settings import IndexSettings, Options, RuntimeOptions
from li_adapter.stored.manifest import FirstStage, Preset

type Commands = argparse._SubParsersAction[Any]


def add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    return parser


def add_location(parser: argparse.ArgumentParser) -> None:
    """LOCATION COLLECTION, and how to connect."""
    parser.add_argument("location", metavar="LOCATION", help="a folder for embedded Qdrant, or a server's URL")
    parser.add_argument("collection", metavar="COLLECTION")
    group = parser.add_argument_group("connection", "The API key is read from QDRANT_API_KEY.")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="of each request")
    group.add_argument(
        "--grpc",
        dest="prefer_grpc",
        action=argparse.BooleanOptionalAction,
        help="insist on gRPC, or on REST (default: gRPC if it answers)",
    )
    group.add_argument("--grpc-port", type=int, metavar="PORT")
    group.add_argument("--ca-file", metavar="PEM", help="the authority to trust for https, instead of the usual ones")
    group.add_argument("--shard-key", type=_shard_key, metavar="KEY", help="of a custom-sharded collection")


def add_runtime(parser: argparse.ArgumentParser) -> None:
    """--device and --threads."""
    group = parser.add_argument_group("resources")
    group.add_argument("--device", help="for the model, such as cpu or cuda:1 (default: a GPU if there is one)")
    group.add_argument("--threads", type=int, metavar="N", help="(default: every core)")


def add_image_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image-folder", metavar="FOLDER", help="where an attached collection's image paths may lie")


def add_settings(parser: argparse.ArgumentParser) -> None:
    """--model and whatever else is stored with an index."""
    group = parser.add_argument_group("index settings", "They are stored with the index.")
    group.add_argument("--model", help=f"a name or a folder (default: {DEFAULT_MODEL})")
    group.add_argument("--preset", choices=get_args(Preset.__value__), help="size against recall (default: balanced)")
    group.add_argument("--document-length", type=int, metavar="TOKENS", help="what the model reads at a time")
    group.add_argument("--overflow", choices=get_args(Overflow.__value__), help="for longer texts (default: split)")
    group.add_argument(
        "--filter-field",
        dest="filter_fields",
        action="append",
        metavar="FIELD",
        help="a payload field to index for filters; may be repeated",
    )
    group.add_argument("--pool-factor", type=int, metavar="N", help="merge a document's vectors into 1/N as many")
    group.add_argument("--fixed", type=int, metavar="C", help="find candidates by C vectors a document")
    group.add_argument("--fixed-only", action="store_true", default=None, help="store only those C vectors")
    group.add_argument("--selector", metavar="PATH", help="a file from `li-adapter fit` that chooses those vectors")
    group.add_argument("--first-stage", choices=get_args(FirstStage.__value__), help="how Qdrant finds candidates")


def given(args: argparse.Namespace, options: Any) -> Any:
    """The arguments that were given and are named like a key of the TypedDict `options`."""
    return {
        name: value for name, value in vars(args).items() if name in options.__optional_keys__ and value is not None
    }


def runtime_options(args: argparse.Namespace) -> RuntimeOptions:
    options: RuntimeOptions = {"api_key": os.environ.get("QDRANT_API_KEY") or None, "progress": sys.stderr.isatty()}
    if authority := getattr(args, "ca_file", None):
        options["client_options"] = {"verify": authority}
    return options | cast(RuntimeOptions, given(args, RuntimeOptions))


def all_options(args: argparse.Namespace) -> Options:
    """For `create` and `attach`."""
    return cast(Options, {**runtime_options(args), **given(args, IndexSettings)})


def open_index(args: argparse.Namespace) -> LateIndex:
    return LateIndex.open(args.location, args.collection, **runtime_options(args))


def at_least[N: (int, float)](least: N) -> Callable[[str], N]:
    """An argument's type: a number of the same kind as `least`."""

    def number(text: str) -> N:
        if not least <= (value := type(least)(text)) < 2**31:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {2**31 - 1}")
        return value

    return number


def _shard_key(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
