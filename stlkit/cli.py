"""The command line: `stlkit`, `python -m stlkit`, or `torchrun -m stlkit`."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stlkit import __version__
from stlkit.chapter.first_cell import share_cores
from stlkit.chapter.parameters import parse_value
from stlkit.data.catalogue import locate, source_name
from stlkit.errors import InputError, TrainingError
from stlkit.support.console import note
from stlkit.support.settings import PROFILES

_DATA = "a folder, an archive or the name of a set"


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as seed=1; got {text!r}")
    return name, parse_value(value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "stlkit", description="Train and examine models, and build the book."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_book_and_link(commands)
    _add_train(commands)
    _add_examining(commands)
    _add_reproduce(commands)
    return parser


def _command(commands: Any, name: str, action: Any, about: str) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
    command.set_defaults(action=action)
    return command


def _add_set(command: argparse.ArgumentParser, about: str) -> None:
    command.add_argument(
        "--set", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help=about
    )


def _add_table_and_device(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--table", metavar="FILE", help="a table, with a column that names the files")
    add("--files", metavar="COLUMN", help="that column, if several could")
    add("--label", metavar="COLUMN", help="the column of labels or domains")
    add("--device", help="default: cuda, mps or cpu, whichever is there")


def _add_book_and_link(commands: Any) -> None:
    about = "execute the notebooks that changed, and build the site"
    book = _command(commands, "book", _book, about)
    book.add_argument("--profile", choices=PROFILES, default="quick", help="default: quick")
    book.add_argument("--data", help=_DATA)
    _add_set(book, "a notebook parameter")
    book.add_argument("--out", type=Path, default=Path("_build"), help="default: _build")
    book.add_argument("--solutions", action="store_true", help="also run the exercises' solutions")

    about = "set the repository's address, for the Colab buttons and the notebooks' first cells"
    link = _command(commands, "link", _link, about)
    link.add_argument("address", help="such as https://github.com/OWNER/NAME, or '' for none")


def _add_train(commands: Any) -> None:
    train = _command(commands, "train", _train, "train a method, or continue its run")
    train.add_argument("method", help="such as stl, simclr, byol, augself, equimod or abcd")
    train.add_argument("data", help=_DATA)
    train.add_argument("--profile", choices=PROFILES, default="quick", help="default: quick")
    _add_table_and_device(train)
    train.add_argument("--steps", type=int)
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--preset", help="such as sharp or partial")
    train.add_argument("--hold-out", type=float, help="a share of the images to keep for evaluate")
    train.add_argument("--max-minutes", type=float, help="save and stop after this long")
    _add_set(train, "any keyword of train()")
    train.add_argument("--out", help="default: runs/METHOD-PROFILE-DATA-seedSEED")


def _add_examining(commands: Any) -> None:
    def examining(name: str, action: Any, about: str, models: str | None = None) -> Any:
        command = _command(commands, name, action, about)
        model_help = "a run folder, the name of shipped weights, or timm:NAME"
        command.add_argument("model", nargs=models, metavar="MODEL", help=model_help)
        command.add_argument("--size", type=int, help="for timm's models; default: their own")
        _add_set(command, "how to read the images, such as levels=[0,4095] or fit=centre")
        _add_table_and_device(command)
        return command

    evaluate = examining("evaluate", _evaluate, "score models beside untrained controls", "+")
    evaluate.add_argument("data", metavar="DATA", help=_DATA)
    evaluate.add_argument("--out", help="also write the scores to this JSON file")

    embed = examining("embed", _embed, "write a model's features, with paths and labels")
    embed.add_argument("data", metavar="DATA", help=_DATA)
    embed.add_argument("--out", required=True, help="a file that ends in .npz or .csv")
    embed.add_argument("--split", help="default: train, which is all of a source without splits")

    label = examining("label", _label, "fill the blank cells of a table's column")
    label.add_argument("data", metavar="DATA", help=_DATA)
    label.add_argument("--like", metavar="OLD", help="labelled images, which --table describes")
    label.add_argument("--column", required=True, help="the column to fill")
    label.add_argument("--out", required=True, help="a new file that ends in .csv")

    about = "write a page on each layer of models, which may also be package.module:function"
    report = examining("report", _report, about, "+")
    report.add_argument("--types", nargs="+", metavar="TYPE", help="such as rot90 shift blur hue")
    report.add_argument("--data", required=True, help=_DATA)
    report.add_argument("--out", default="report.html", help="default: report.html")


def _add_reproduce(commands: Any) -> None:
    command = _command(commands, "reproduce", _reproduce, "run an experiment and write its records")
    add = command.add_argument
    add("experiment", help="such as stl-1 to stl-9, stl-11, abcd-1 to abcd-5, or gpu")
    add("--profile", choices=PROFILES, help="default: cpu, and for gpu paper")
    add("--data", help=f"{_DATA}; for gpu, the folder that holds the sets")
    _add_set(command, "a keyword of train()")
    add("--seeds", nargs="+", type=int, help="default for a paper's table: 0")
    add("--all", action="store_true", help="also the controls and seeds that the book adds to it")
    add("--minutes", type=float, help="for gpu: stop within this time")
    add("--transfer", nargs="+", metavar="DATA", help="the sets that an STL table transfers to")
    add("--out", type=Path, default=Path("runs/records"), help="default: runs/records")
    add("--dry-run", action="store_true", help="only list the runs")


def _book(options: argparse.Namespace) -> None:
    from stlbook.site import build_book

    parameters = {"profile": options.profile}
    if options.data:
        parameters["data"] = options.data
    parameters.update(options.set)
    page = build_book(Path(), options.out, parameters, options.solutions)
    print(f"The book is at {page}")


def _link(options: argparse.Namespace) -> None:
    from stlbook.site import write_address

    write_address(Path(), options.address)


def _train(options: argparse.Namespace) -> None:
    from stlkit.training import train

    flags = ("profile", "steps", "seed", "preset", "hold_out", "max_minutes", "out")
    keywords = {flag: getattr(options, flag) for flag in flags}
    keywords.update(_table_choices(options))
    keywords.update(options.set)
    name = [options.method, keywords["profile"], source_name(locate(options.data))]
    keywords["out"] = keywords["out"] or f"runs/{'-'.join(name)}-seed{keywords['seed']}"
    run = train(options.method, options.data, **keywords)
    note(f"{run}\nLoad it with stlkit.load_run({keywords['out']!r}).")


def _table_choices(options: argparse.Namespace) -> dict[str, str]:
    flags = {"table": options.table, "files": options.files, "label": options.label}
    return {flag: value for flag, value in flags.items() if value}


def _keywords(options: argparse.Namespace) -> dict[str, Any]:
    return {"size": options.size, **_table_choices(options), **dict(options.set)}


def _evaluate(options: argparse.Namespace) -> None:
    from stlkit.audit import evaluate

    table = evaluate(options.model, options.data, out=options.out, **_keywords(options))
    table = table.T if len(options.model) == 1 else table
    note(table.to_string(na_rep="–", float_format="{:.3g}".format))


def _embed(options: argparse.Namespace) -> None:
    from stlkit.audit import embed

    path = embed(
        options.model, options.data, options.out, split=options.split, **_keywords(options)
    )
    note(f"The features of the split {options.split or 'train'!r} are in {path}")


def _label(options: argparse.Namespace) -> None:
    from stlkit.audit import label

    keywords = {"like": options.like, **_keywords(options)}
    label(options.model, options.data, options.column, options.out, **keywords)


def _report(options: argparse.Namespace) -> None:
    from stlkit.audit import report

    report(options.model, options.data, options.out, types=options.types, **_keywords(options))
    note(f"The report is at {options.out}")


def _reproduce(options: argparse.Namespace) -> None:
    data, out, overrides = options.data, options.out, dict(options.set)
    if options.experiment == "gpu":
        from stlbook.gpu import reproduce_gpu

        if options.transfer or options.seeds or options.all:
            raise InputError("gpu chooses its own runs. Leave out --transfer, --seeds and --all.")
        profile = options.profile or "paper"
        reproduce_gpu(options.minutes, profile, data, out, options.dry_run, overrides)
        return
    if options.minutes is not None:
        raise InputError("--minutes is for gpu. Any other experiment saves on Ctrl-C or SIGTERM.")
    from stlbook.experiments import reproduce

    profile = options.profile or "cpu"
    chosen = options.transfer, overrides, options.seeds, options.all
    reproduce(options.experiment, profile, data, out, options.dry_run, *chosen)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    share_cores()
    if getattr(options, "device", None):
        os.environ["STLKIT_DEVICE"] = options.device
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            options.action(options)
        except (InputError, TrainingError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0
