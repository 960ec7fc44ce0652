"""The commands. Each imports what it needs, so that `--help` is instant."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import click

from explorer.cli.program import Program
from explorer.cli.review_options import (
    Command,
    EvidenceOptions,
    Names,
    ReviewOptions,
    evidence_options,
    inputs,
    only,
    optimizer,
    review_options,
    shape_and_target_options,
)
from explorer.errors import ExplorerError
from explorer.paths import user_path
from explorer.views.options import parse_shapes


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  rewrite-explorer {line}" for line in lines)


_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_recipe = click.option("--recipe", metavar="FILE", help="Make exactly the decisions in this recipe.")


@click.group(
    cls=Program,
    subcommand_metavar="[MODEL | COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=_examples(
        "model.onnx",
        "scan model.onnx",
        "apply model.onnx -o out.onnx --opset auto",
        "why model.onnx layernorm",
        "diff model.onnx --optimizer onnxruntime",
    )
    + "\n\nThe exit status is 1 when outputs differ or a gate or rule fails, 2 for bad input, and otherwise 0.",
)
@click.version_option(package_name="onnx-rewrite-explorer")
def main() -> None:
    """See, trust and debug ONNX graph rewrites. With no command, opens MODEL or a demo in JupyterLab."""


def _command(*examples: str, name: str | None = None) -> Callable[[Command], click.Command]:
    return main.command(name, epilog=_examples(*examples))


@_command("", "model.onnx --rules my_rules.py", "model.onnx --no-browser --port 8890", name="open")
@click.argument("model", required=False)
@review_options
@click.option("--port", type=click.IntRange(0, 65535), help="JupyterLab's port.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def open_(model: str | None, options: ReviewOptions, port: int | None, no_browser: bool) -> None:
    """Start JupyterLab with the explorer showing (the default)."""
    from explorer.cli.launch import cell_source, launch

    # Bad input is refused here, not in a browser ten seconds later.
    if options.optimizer is not None and options.proposal is None:
        from explorer.changes.optimizers import FLOAT16, job_for

        if options.optimizer != FLOAT16:
            job_for(options.optimizer)
    if model:
        options._replace(opset=None, optimizer=options.proposal and options.optimizer).review(model)
    click.echo("Starting JupyterLab…")
    launch(cell_source(model, **options.arguments()), port, not no_browser)


@_command("scan model.onnx", "scan model.onnx --opset auto --json", "scan model.onnx --rules gelu.py")
@click.argument("model")
@only
@review_options
@_json
def scan(model: str, options: ReviewOptions, as_json: bool) -> None:
    """List the matches in MODEL, and what blocks the others."""
    from explorer.cli import terminal

    review = options.review(model)
    review.vet()
    if as_json:
        terminal.print_json({"model": model, **terminal.scan_json(review)})
    else:
        terminal.scan(review)


@_command(
    "apply model.onnx -o out.onnx --opset auto",
    "apply model.onnx -o out.onnx --target 24",
    "apply model.onnx -o out.onnx --target openvino",
    "apply model.onnx -o out.onnx --rule layernorm --rule fill",
    "apply model.onnx -o out.onnx --opset auto --verify --inputs tokens.npz --json",
    "apply model.onnx -o out.onnx --proposal int8.onnx --min-snr 24 --inputs tokens.npz",
    "apply model.onnx -o out.onnx --optimizer float16 --min-snr 40 --inputs tokens.npz",
    "apply retrained.onnx -o out.onnx --recipe review.json",
)
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="OUT", help="The model to write.")
@only
@review_options
@_recipe
@click.option("--overwrite-source", is_flag=True, help="Allow OUT to be MODEL itself.")
@click.option(
    "--verify", is_flag=True, help="Compare first. Unless it agrees, write nothing and exit with 1."
)
@click.option("--agreeing", is_flag=True, help="Run each match first, and accept only those that agree.")
@click.option(
    "--min-snr",
    type=float,
    metavar="DB",
    help="Accept the proposal's changes that save most and keep the output at this many decibels.",
)
@evidence_options
@_json
def apply(
    model: str,
    output: str,
    options: ReviewOptions,
    recipe: str | None,
    overwrite_source: bool,
    verify: bool,
    agreeing: bool,
    min_snr: float | None,
    evidence: EvidenceOptions,
    as_json: bool,
) -> None:
    """Accept every match, or replay a recipe, and write the result."""
    from explorer.runtimes.sandbox import SANDBOX

    # First, so that the runtime loads while we work.
    module = "evidence.verdict.experiment" if verify or agreeing else "runtimes.onnx_runtime"
    SANDBOX.warm_up(f"explorer.{module}:rehearse")

    from explorer.cli.applying import Applied, Footprint, notes_on_what_is_left, size_of
    from explorer.cli.terminal import answer, showing_progress
    from explorer.graph.proto.protos import count_nodes
    from explorer.review.checking import accept_agreeing, compare_whole
    from explorer.review.keeping.exporting import export_model
    from explorer.review.standing import named_caveats

    has_tolerance, has_budget = (evidence.rtol, evidence.atol) != (None, None), min_snr is not None
    if not (verify or agreeing) and (has_tolerance or (evidence.inputs is not None and not has_budget)):
        raise ExplorerError("--inputs, --rtol and --atol serve the comparison; add --verify or --agreeing.")
    if agreeing and recipe:
        raise ExplorerError("A recipe holds its own decisions; leave out --agreeing.")
    if has_budget and (agreeing or recipe):
        raise ExplorerError("--min-snr makes its own choice of changes; leave out --agreeing and --recipe.")
    if has_budget and verify and not has_tolerance:
        raise ExplorerError(
            "--min-snr confirms its result by a run; leave out --verify, or give that an --rtol or --atol of its own."
        )
    request, budgeted = evidence.request(), None
    if min_snr is None:
        review, on_recipe = options.decided(
            model, recipe, partial(accept_agreeing, request=request) if agreeing else None
        )
    else:
        from explorer.review.budgeting import accept_within

        review, on_recipe = options.review(model), []
        with showing_progress() as progress:
            budgeted = accept_within(review, min_snr, replace(request, progress=progress))
    before = size_of(review.source)
    with showing_progress() as progress:
        comparison = compare_whole(review, replace(request, progress=progress)) if verify else None
    if comparison is None or comparison.verdict == "agrees":
        written, nodes, notes = export_model(review, output, overwrite_source=overwrite_source)
        after = Footprint(nodes, sum(file.stat().st_size for file in written))
    else:
        after, notes = Footprint(count_nodes(review.skeleton()), None), []
    accepted = Counter(match.rule for match in review.model.accepted)
    notes += named_caveats(review.model.accepted, review.basis)
    notes += budgeted.notes if budgeted else []
    notes += on_recipe if recipe else notes_on_what_is_left(review, tells_of_ready=not budgeted)
    applied = Applied(model, output, review.graph.opset, accepted, before, after, comparison, budgeted, notes)
    answer(applied, as_json, applied.to_json, has_failed=not applied.is_written)


@_command(
    "profile model.onnx",
    "profile model.onnx --target openvino --inputs tokens.npz --json",
    "profile model.onnx --input-shape x=8,3,224,224 --gains",
)
@click.argument("model")
@only
@review_options
@inputs
@click.option("--gains", is_flag=True, help="Also time the whole model with each rule's matches accepted.")
@_json
def profile(model: str, options: ReviewOptions, inputs: str | None, gains: bool, as_json: bool) -> None:
    """Say where MODEL's time goes, and which repeats no rule covers."""
    from explorer.runtimes.sandbox import SANDBOX

    SANDBOX.warm_up("explorer.profiling.stopwatch")

    from explorer.api.profiling import profile_of
    from explorer.cli import terminal

    review = options.review(model)
    with terminal.showing_progress() as progress:
        found = profile_of(review, inputs, gains, progress)
    terminal.answer(found, as_json, lambda: {"model": model, **terminal.profile_json(found)})


@_command("why model.onnx layernorm", "why model.onnx hardswish --at Clip_12", "why model.onnx --at Div_7")
@click.argument("model")
@click.argument("rule", required=False)
@click.option(
    "--at", metavar="NODE", help="Any node or value of the site. With no RULE, ranks every rule there."
)
@review_options
@_json
def why(model: str, rule: str | None, at: str | None, options: ReviewOptions, as_json: bool) -> None:
    """Say why RULE does not match, with each difference."""
    from explorer.cli import terminal

    found = options.review(model).why_not(rule, at)
    terminal.answer(found, as_json, partial(terminal.near_misses_json, found))


@_command(
    "challenge my_rules.py",
    "challenge my_rules.py --from model.onnx --save found",
    "challenge fold --json",
)
@click.argument("rules", nargs=-1, required=True)
@click.option("--from", "models", metavar="MODEL", multiple=True, help="Also start from this model's sites.")
@click.option("--seconds", type=click.FloatRange(0), default=10, show_default=True, help="For each rule.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same result.")
@click.option("--save", "folder", metavar="FOLDER", help="Write each counterexample there, with a test.")
@_json
def challenge(
    rules: Names, models: Names, seconds: float, seed: int, folder: str | None, as_json: bool
) -> None:
    """Search for a site at which a rule is wrong. Exits with 1 unless every rule holds.

    RULES are .py files, and names of rules or families.
    """
    from explorer.api.challenging import orders_for
    from explorer.cli.challenging import run_and_report

    all_hold = run_and_report(
        orders_for(list(rules), models, {}, seconds, seed), rules, folder, as_json=as_json
    )
    sys.exit(0 if all_hold else 1)


@_command(
    "compare model.onnx out.onnx",
    "compare model.onnx out.onnx --inputs tokens.npz --json",
    "compare model.onnx out.onnx --target onnxruntime --python ort-1.20/bin/python",
    "compare model.onnx out.onnx --strict --input-shape x=4,3,224,224",
)
@click.argument("a")
@click.argument("b")
@evidence_options
@_json
@shape_and_target_options
@click.option("--strict", is_flag=True, help="Exit with 1 also if the comparison could not be run.")
def compare(
    a: str, b: str, evidence: EvidenceOptions, as_json: bool, options: ReviewOptions, strict: bool
) -> None:
    """Run A and B on the same inputs. Exits with 1 if their outputs differ."""
    from explorer.cli import terminal
    from explorer.evidence.compare import compare_files
    from explorer.evidence.comparison import Verdict
    from explorer.rulebook.targets.choosing import target_of
    from explorer.runtimes.onnx_runtime import ONNX_RUNTIME

    request, chosen = evidence.request(), target_of(options.target, options.python)
    shapes, runtime = parse_shapes(options.shapes), chosen.runtime if chosen else ONNX_RUNTIME
    with terminal.showing_progress() as progress:
        result = compare_files(
            Path(a),
            Path(b),
            evidence.inputs,
            shapes,
            request.tolerance,
            evidence.timeout,
            progress,
            runtime=runtime,
        )
    if chosen and runtime is ONNX_RUNTIME:  # Otherwise the verdict says it.
        from explorer.review.obstacles import notes_on_suiting

        result = replace(result, notes=(*result.notes, *notes_on_suiting(Path(b), chosen)))
    has_failed = result.verdict is Verdict.DIFFERS or (strict and result.verdict is Verdict.NOT_RUN)
    terminal.answer(result, as_json, partial(terminal.comparison_json, result), has_failed=has_failed)


@_command(
    "diff model.onnx slim.onnx",
    "diff model.onnx --optimizer onnxruntime",
    "diff model.onnx int8.onnx --inputs tokens.npz --atol 0.05 --json",
)
@click.argument("a")
@click.argument("b", required=False)
@optimizer
@evidence_options
@_json
@shape_and_target_options
def diff(a: str, b: str | None, evidence: EvidenceOptions, as_json: bool, options: ReviewOptions) -> None:
    """Name the first difference of A and B, then run each change. Exits with 1 if they differ."""
    from explorer.cli.diffing import Diff
    from explorer.cli.terminal import answer

    if (b is None) == (options.optimizer is None):
        raise ExplorerError("diff needs either a second model or --optimizer; give one of them.")
    request = evidence.request()
    found = Diff.of(options._replace(proposal=b).review(a), request, as_json=as_json)
    answer(found, as_json, found.to_json, has_failed=found.has_a_difference)


@_command(
    "report model.onnx -o review.html --recipe review.json",
    "report model.onnx -o review.html --opset auto",
)
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="OUT.html", help="The page to write.")
@only
@review_options
@_recipe
@inputs
def report(
    model: str,
    output: str,
    options: ReviewOptions,
    recipe: str | None,
    inputs: str | None,
) -> None:
    """Write one HTML page about a review. Without a recipe, every match is accepted."""
    from explorer.cli.terminal import say, showing_progress
    from explorer.graph.edit.export import write_text
    from explorer.review.checking import Request, judge_by
    from explorer.views.report import report

    review, notes = options.decided(model, recipe)
    if inputs is not None:
        judge_by(review, Request(inputs, review.basis.tolerance))
    with showing_progress("Running") as progress:
        write_text(output, report(review, progress), review.source)
    say("\n".join([f"Wrote {output}.", *notes]))


@_command("lessons", "lessons ~/fusion-course")
@click.argument("folder", default="lessons", type=user_path)
def lessons(folder: Path) -> None:
    """Copy the course's notebooks to FOLDER. Those already there are kept."""
    from explorer.cli.jupyter_server import lab_command_line

    try:
        folder.mkdir(parents=True, exist_ok=True)
        for lesson in sorted(files("explorer.lessons").iterdir(), key=str):
            if lesson.name.endswith(".ipynb"):
                is_new = not (target := folder / lesson.name).exists()
                if is_new:
                    target.write_bytes(lesson.read_bytes())
                click.echo(f"{'Copied' if is_new else 'Kept your'} {target}")
    except OSError as error:
        raise ExplorerError(
            f"{str(folder)!r} cannot be written ({error.strerror}); choose another folder."
        ) from None
    click.echo(f"Open them with:\n  {lab_command_line(str(folder.absolute()))}")
