"""The `tal-study` command."""

import argparse
import csv
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from tal_study import __version__, api
from tal_study.util.errors import InputError
from tal_study.util.wording import as_text

COMPLETE, INCOMPLETE, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def _run(args: argparse.Namespace) -> int:
    if args.dry_run:
        print(api.plan(args.study, args.settings, args.out, args.address))
        return COMPLETE
    return COMPLETE if api.run(args.study, args.settings, args.out, args.address).status.complete else INCOMPLETE


def _train(args: argparse.Namespace) -> int:
    trial = api.train(args.settings, args.out)
    outcome = trial.result.get("error") or ", ".join(f"{name} {value:.2f}" for name, value in trial.metrics.items())
    print(f"{trial.status}: {outcome}\nStored in {trial.path}")
    return COMPLETE if trial.status in ("done", "diverged") else INCOMPLETE


def _predict(args: argparse.Namespace) -> int:
    from tal_study.prediction.labelling import image_files, labelled
    from tal_study.trials.device import choose_device
    from tal_study.util.machine import keep_freed_memory

    keep_freed_memory()
    paths, unreadable = image_files(args.images), 0
    warnings.showwarning = lambda message, *_, **__: print(f"tal-study: {message}", file=sys.stderr)
    warnings.filterwarnings("ignore", module="PIL")
    model = api.load_model(args.trial, args.classifier, args.data_root, args.code).to(choose_device(args.device))

    def complain(problem: str) -> None:
        nonlocal unreadable
        unreadable += 1
        print(f"tal-study: {problem}", file=sys.stderr)

    if isinstance(sys.stdout, io.TextIOWrapper):  # a path must come out as the bytes that it is
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", line_buffering=True)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["path", "label"])
    for path, label in labelled(model, paths, complain):
        table.writerow([path if as_text(str(path)) == str(path) else f"./{path}", as_text(label)])
    return INCOMPLETE if unreadable else COMPLETE


def _status(args: argparse.Namespace) -> int:
    status = api.status(args.folder)
    print(status)
    return COMPLETE if status.complete else INCOMPLETE


def _report(args: argparse.Namespace) -> int:
    options = ("out", "axes", "sections", "umap", "reference", "pool_orders")
    api.report(*args.folders, **{name: getattr(args, name) for name in options})
    return COMPLETE


def _ui(args: argparse.Namespace) -> int:
    api.ui(args.folder, args.port, not args.no_browser)
    return COMPLETE


def _list(_: argparse.Namespace) -> int:
    groups = (
        "\n".join([title, *(f"  {name:16}{about}" for name, about in entries.items())])
        for title, entries in api.catalog().items()
    )
    print("\n\n".join(groups))
    return COMPLETE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tal-study",
        description="Study the Temporal-Adjusted Loss in class-incremental learning.",
        epilog="Start with: tal-study run quickstart",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: object, about: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=about, description=about)
        subparser.set_defaults(action=action)
        return subparser

    run = command("run", _run, "run, resume or extend a study, then print its table and write its report")
    run.add_argument("study", metavar="STUDY", help="a YAML file, or a name from `tal-study list`")
    run.add_argument("settings", nargs="*", default=[], metavar="KEY=VALUE", help="such as 'seeds=[0,1]'")
    run.add_argument("--out", metavar="DIR", help="the study folder (default: runs/STUDY)")
    run.add_argument("--address", metavar="ADDR", help="join this Ray cluster (default: start a local one)")
    run.add_argument("--dry-run", action="store_true", help="check everything and print the plan")

    train = command("train", _train, "train one trial in this process, with no Ray, Optuna or MLflow")
    train.add_argument("settings", nargs="*", default=[], metavar="KEY=VALUE", help="such as protocol=digits")
    train.add_argument("--out", metavar="DIR", required=True, help="the study folder")

    predict = command("predict", _predict, "label images with a trial's model, as CSV")
    predict.add_argument("trial", metavar="TRIAL_DIR", help="such as runs/mine/trials/ID; the report names the best")
    predict.add_argument("images", nargs="+", type=Path, metavar="IMAGES", help="files, or folders to search")
    predict.add_argument("--classifier", choices=["head", "nme"], default="head", help="default: head")
    predict.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")
    predict.add_argument("--code", metavar="DIR", help="where your plug-ins are (default: the current folder)")
    predict.add_argument("--data-root", metavar="DIR", help="the training data, for nme on a trial of release 0.2")

    command("status", _status, "count the trials by state, with the time left").add_argument("folder", metavar="DIR")

    report = command("report", _report, "rebuild the report from stored results; several folders merge")
    report.add_argument("folders", nargs="+", metavar="DIR")
    report.add_argument("--out", metavar="DIR", help="where to write it (default: report/ in the first folder)")
    report.add_argument(
        "--reference", metavar="NAME", help="the loss or method that gains are over (default: the study's)"
    )
    report.add_argument("--pool-orders", action="store_true", help="give one interval over all class orders")
    report.add_argument("--axes", nargs=2, metavar=("ROWS", "COLUMNS"), help="the two settings of the grids")
    report.add_argument("--sections", nargs="+", metavar="NAME", help="build only these sections")
    report.add_argument("--umap", action="store_true", help="project features with UMAP in place of PCA")

    ui = command("ui", _ui, "serve the MLflow UI for a study, on loopback")
    ui.add_argument("folder", metavar="DIR")
    ui.add_argument("--port", type=int, default=0, help="default: 5000, or any free port")
    ui.add_argument("--no-browser", action="store_true", help="only print the address")

    command("list", _list, "show the shipped studies, protocols, methods, losses and backbones")
    return parser


def program() -> int:
    """`main`, in a process of its own."""
    # Importing torch makes a million objects that live until exit. Scanning them takes a third of a short command.
    gc.set_threshold(200_000)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a Latin-1 locale has no λ
    try:
        return main()
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    # argparse leaves over the KEY=VALUE words that follow an option.
    if rest and (not hasattr(args, "settings") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.settings = [*getattr(args, "settings", ()), *rest]
    _stop_cleanly_on_signals()
    resumable = args.action in (_run, _train)
    try:
        status = args.action(args)
        sys.stdout.flush()
        return status
    except InputError as error:
        print(f"tal-study: {error}", file=sys.stderr)
        return BAD_INPUT
    except BrokenPipeError:  # as under `| head`; Python would fail again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INCOMPLETE
    except OSError as error:
        advice = ". Finished work is kept; run the same command to go on." if resumable else ""
        print(f"tal-study: {str(error).removesuffix('.')}{advice}", file=sys.stderr)
        return INCOMPLETE
    except KeyboardInterrupt:
        print("\nStopped. Run the same command to go on." if resumable else "\nStopped.", file=sys.stderr)
        return INTERRUPTED


def _stop_cleanly_on_signals() -> None:
    """Pre-emption and a closed terminal need the same clean stop as Ctrl-C. Under nohup, the second is ignored."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
