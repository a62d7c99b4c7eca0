"""What keeping the order costs, and how large files are: python -m benchmarks.preserve --help."""

from benchmarks import _fits, _real_data
from benchmarks._fits import DEFAULT, ratio, shown
from smartcal_workers.evaluation import markdown_table


def orders(found):
    rows = []
    for two in (True, False):
        part = {name: table[(table["classes"] == 2) == two] for name, table in found.items()}
        for name, table in part.items():
            breaks = table["reversed"] > 0
            rows.append(
                [
                    "Two" if two else "More",
                    '"auto"' if name == DEFAULT else name,
                    shown(ratio(table, part["free"])),
                    f"{breaks.sum()} of {len(table)}",
                    f"{(breaks & ~table['noted']).sum()}" if two else "",
                    f"{(table['tied'] > 0).sum()}",
                    f"{(table['changed'] > 0).sum()} ({table['changed'].mean():.1%} of rows)",
                    f"{table['members'].mean():.1f}",
                    f"{table['bytes'].median() / 1000:.1f}",
                ]
            )
    header = ["Classes", "`preserve`", "Log loss over the free fit's", "Tasks with a reversed pair"]
    return markdown_table(
        [
            *header,
            "Of those, without a note",
            "With new ties",
            "With a changed top class",
            "Members",
            "Median KB",
        ],
        rows,
    )


def hundred_classes(arguments):
    """The knowledge files of predictions.csv."""
    found = _fits.results(DEFAULT, arguments, "networks").query("classes == 100")
    return (
        f"On {len(found)} files of 100 classes, with 5,000 calibration rows, the largest calibrator file is "
        f"{found['bytes'].max() / 1000:,.0f} KB."
    )


def main():
    arguments = _fits.parser(__doc__).parse_args()
    names = ("free", DEFAULT, "ranking", "prediction")
    found = {name: _fits.results(name, arguments, "knowledge") for name in names}
    n_files = (found[DEFAULT]["domain"] != "classical").sum()
    sections = [
        "# Keeping the order",
        f"{len(found[DEFAULT]) - n_files} `knowledge` tasks and {n_files} `knowledge` files of deployed "
        "models, with all their calibration rows. The shipped knowledge has seen these data sets, so they "
        "show what `preserve` costs, not how good the default is. Pairs are counted on the test rows: "
        "neighbouring rows for two classes, neighbouring classes of a row for more. "
        "[Method](../../docs/benchmarks.md).",
        orders(found),
        hundred_classes(arguments),
    ]
    text = "\n\n".join(sections) + "\n"
    (_real_data.RESULTS / "preserve.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
